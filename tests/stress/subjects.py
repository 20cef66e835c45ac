"""Every listed estimator behind one face, and what counts as an answer or a refusal."""

import contextlib
import copy
import dis
import re

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from fastml_kernels.runtime.lazy import lazy
from tests.estimators import CASES, COMBINERS, SAMPLERS, Case, answers, sample
from tests.stress.capped import assert_no_faults
from tests.structured import STRUCTURED

SAMPLED = ("KMeans",)  # the subjects of `make test`

# Probes that do not apply: why, then patterns of the subjects and of the probes.
UNFAIR = [
    (
        "The new array makes another sound model, as users intend when they assign one.",
        "KMeans|ART|SelfOrganizingMap|LinearDiscriminantAnalysis",
        "(cluster_centers|templates|weights)_ repeated|weights_ a row short"
        "|scalings_ (a column short|widened)|explained_variance_ratio_ (emptied|a .*|cut .*)",
    ),
    (
        "The true answer is beyond float64. It is infinity, with NumPy's warning.",
        "LogLinearRegression|GeneralizedLinearModel",
        r"asked about 1e\+(18|60)",
    ),
    ("The same.", "NearestNeighbors|KNeighbors.*", "p=1e-300"),
    (
        "The error or warning is from scikit-learn's base class, or from joblib.",
        "Stacking.*|MajorityVoteClassifier",
        r"n_jobs=\d+|labels huge floats|one target of 1e\+(60|300)|score before fit|classes_ .*",
    ),
    (
        "The warning is from scikit-learn's `check_cv`.",
        "GridSearchCV|RandomizedSearchCV",
        r"labels huge floats|one target of 1e\+(60|300)",
    ),
    (
        "They pass missing values on, as their namesakes do.",
        "StandardScaler|MinMaxScaler|OrdinalEncoder|ColumnTransformer",
        "(only|a column of) missing values",
    ),
    ("The sample's own reshaping fails.", "ConvNetClassifier", "one value"),
]


class Subject:
    """An estimator of a table, with a sample. Its first fit is kept."""

    def __init__(self, case):
        self.case, self.name, self.estimator = case, case.name, case.estimator

    @lazy
    def data(self):
        return sample(self.case, 60)

    @property
    def takes_weights(self):
        return has_fit_parameter(self.estimator, "sample_weight")

    def assert_withstands(self, probes):
        unfair = "|".join(names for _, who, names in UNFAIR if re.fullmatch(who, self.name))
        assert_no_faults(probe for probe in probes if not re.fullmatch(unfair, probe.name))

    def new(self, **settings):
        return clone(self.estimator).set_params(**settings)

    def fit(self, model, X, y, **more):
        return model.fit(X, y, **more)

    def ask(self, model, X):
        return answers(model, X)

    def outcome(self, X, y, settings=None, **more):
        """Return what a new model says of the rows that it was fitted on."""
        return self.ask(self.fit(self.new(**settings or {}), X, y, **more), X)

    @lazy
    def _model(self):
        return self.fit(self.new(), *self.data)

    def fitted(self):
        return copy.deepcopy(self._model)

    @lazy
    def expected(self):
        return self.ask(self._model, self.data[0])


class Sampler(Subject):
    @lazy
    def data(self):
        X, y = sample(self.case, 60)
        return X, y.clip(0, 1)

    def ask(self, model, X):
        return {"counts": np.array(list(model.sampling_strategy_.values()))}

    def fit(self, model, X, y):
        model.fit_resample(X, y)
        return model


class Structure(Subject):
    """A sequence, graph or image model. It makes up its own targets."""

    takes_weights = False

    @lazy
    def data(self):
        return self.case.sample(60), None

    def fit(self, model, X, y):
        return self.case.fit(model, X)

    def ask(self, model, X):
        return self.case.answers(model, X)


SUBJECTS = [
    *map(Subject, CASES),
    *(Subject(Case(estimator, None, scale_invariant=False)) for estimator in COMBINERS),
    *(Sampler(Case(estimator, None)) for estimator in SAMPLERS),
    *map(Structure, STRUCTURED),
]


def for_each(wanted=lambda subject: hasattr(subject.estimator, "fit"), sampled=SAMPLED):
    """scikit-learn's classes, which fastml only re-exports, are left to their own tests."""
    return pytest.mark.parametrize(
        "subject",
        [
            pytest.param(s, id=s.name, marks=[] if s.name in sampled else pytest.mark.full)
            for s in SUBJECTS
            if wanted(s) and type(s.estimator).__module__.startswith("fastml")
        ],
    )


def is_meant(error):
    """Return whether a check raised the error, and not some arithmetic that tripped."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    is_ours = last.tb_frame.f_globals["__name__"].startswith(("fastml", "sklearn"))
    return is_ours and last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]


@contextlib.contextmanager
def may_refuse(in_any_words=False):
    """Let the block end with a `ValueError` or `TypeError` that names the cause."""
    try:
        yield
    except (ValueError, TypeError, NotImplementedError) as error:
        if not (in_any_words or is_meant(error)):
            raise


def assert_sound(found, model=None):
    """No answer is NaN, probabilities add up to 1, and a predicted class is a known one."""
    for name, value in found.items():
        value = np.asarray(value)
        if value.dtype.kind == "f":
            assert not np.isnan(value).any(), f"NaN in {name}"
            assert np.isfinite(value).all() or "decision" in name, f"infinity in {name}"
        if name.startswith("predict_proba"):
            assert value.min() >= 0, f"{name} is negative"
            assert np.allclose(value.sum(axis=-1), 1), f"{name} does not add up to 1"
        if name == "predict 0" and model is not None and is_classifier(model):
            known = [*model.classes_, getattr(model, "abstain_", None)]
            assert all(label in known for label in value), "an unknown class"
