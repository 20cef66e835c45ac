"""imbalanced-learn's samplers and EasyEnsemble."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

from fastml._base.categories import native
from fastml._convert.conversion import Conversion, Fields, plain_schema, refuse
from fastml._convert.members import members_on_arrays, with_names


def _our_strategy(theirs: Any, _: Any) -> Fields:
    counts = theirs.sampling_strategy_.items()
    return {"_strategy": [[native(label), int(count)] for label, count in counts]}


def _their_neighbours(ours: Any, _: Any) -> Fields:
    return {"nn_k_": NearestNeighbors(n_neighbors=ours.k_neighbors + 1)}


def _our_sample(theirs: Any, ours: Any) -> Fields:
    # Their `fit` draws no rows: only `fit_resample` does.
    indices = getattr(theirs, "sample_indices_", np.empty(0, int))
    return _our_strategy(theirs, ours) | {"sample_indices_": indices}


def _their_ensemble(ours: Any, theirs: Any) -> Fields:
    """Each of their members is a pipeline of a sampler and the classifier."""
    from imblearn.pipeline import Pipeline
    from imblearn.under_sampling import RandomUnderSampler

    def after_sampler(classifier: Any) -> Any:
        sampler = RandomUnderSampler(
            sampling_strategy=ours.sampling_strategy, replacement=ours.replacement
        )
        return Pipeline([("sampler", sampler), ("classifier", classifier)])

    members = [after_sampler(member) for member in members_on_arrays(ours)]
    return {
        "estimator_": after_sampler(clone(theirs._get_estimator())),
        "estimators_": members,
        "estimators_features_": [np.arange(ours.n_features_in_) for _ in members],
        "n_classes_": len(ours.classes_),
    }


def _n_members(ours: Any) -> Fields:
    """They divide the members' sum by this parameter."""
    return {"n_estimators": len(ours.estimators_)} if hasattr(ours, "estimators_") else {}


def _our_ensemble(theirs: Any, _: Any) -> Fields:
    schema = plain_schema(theirs)
    in_order = np.arange(schema.n_features)
    if not all(np.array_equal(columns, in_order) for columns in theirs.estimators_features_):
        refuse(theirs, "its members read the columns in other orders", "Fit it again with fastml.")
    members = [with_names(pipeline[-1], schema.names) for pipeline in theirs.estimators_]
    return {"estimators_": members, "n_features_in_": schema.n_features}


CONVERSIONS = {
    "EasyEnsembleClassifier": Conversion(
        (), _their_ensemble, _our_ensemble, _n_members, training_only=("warm_start",)
    ),
    "RandomUnderSampler": Conversion(
        ("sampling_strategy_", "sample_indices_"), our_state=_our_sample
    ),
    "SMOTE": Conversion(("sampling_strategy_",), _their_neighbours, _our_strategy),
}
