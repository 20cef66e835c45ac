import numpy as np
import pandas as pd
import pytest
from imblearn import ensemble, over_sampling
from imblearn.pipeline import make_pipeline
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

import fastml
from fastml import imbalance
from tests.convert.checks import check_both_ways, exported, imported, table
from tests.estimators import SAMPLERS

X, _, _, QUERIES = table()
Y = np.where(X[:, 0] > np.quantile(X[:, 0], 0.8), "rare", "common")


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("method", ["fit", "fit_resample"])
def test_samplers(sampler, method, tmp_path):
    ours, theirs = clone(sampler), exported(sampler)
    assert type(theirs).__module__.startswith("imblearn")
    getattr(ours, method)(X, Y), getattr(theirs, method)(X, Y)
    for source, converted in ((ours, exported(ours)), (theirs, imported(theirs, tmp_path))):
        assert converted.sampling_strategy_ == dict(source.sampling_strategy_)
        assert len(set(np.unique_counts(converted.fit_resample(X, Y)[1]).counts)) == 1


def test_a_pipeline_with_a_sampler():
    ours = make_pipeline(imbalance.SMOTE(random_state=0), fastml.naive_bayes.GaussianNB())
    _, back = check_both_ways(ours, X, Y, QUERIES)
    assert type(back[0]) is imbalance.SMOTE


@pytest.mark.parametrize("estimator", [None, fastml.naive_bayes.GaussianNB()])
@pytest.mark.parametrize(
    "container", [np.asarray, lambda X: pd.DataFrame(X, columns=list("abcde"))]
)
def test_easy_ensemble(estimator, container, tmp_path):
    ours = imbalance.EasyEnsembleClassifier(3, estimator, random_state=0)
    theirs, _ = check_both_ways(ours, container(X), Y, container(QUERIES), tmp_path)
    clone(theirs).fit(X, Y)


def test_what_is_refused():
    with pytest.raises(ValueError, match="does not take k_neighbors=NearestNeighbors"):
        fastml.from_sklearn(over_sampling.SMOTE(k_neighbors=NearestNeighbors()))
    with pytest.raises(ValueError, match="does not take warm_start=True"):
        fastml.from_sklearn(ensemble.EasyEnsembleClassifier(warm_start=True))
