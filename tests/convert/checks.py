"""What holds for every conversion, whatever the model."""

import io
import pickle
import warnings

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

import fastml

METHODS = (
    *("predict", "predict_proba", "predict_log_proba", "predict_joint_log_proba"),
    *("decision_function", "transform", "kneighbors", "radius_neighbors_graph", "score_samples"),
)


def table(n_classes=3, n_rows=90, n_columns=5):
    """Return overlapping groups, their codes, a numeric target, and rows to ask about."""
    random = np.random.default_rng(0)
    codes = np.arange(2 * n_rows) % n_classes
    X = random.normal(size=(n_classes, n_columns))[codes]
    X += random.normal(size=X.shape)
    return X[:n_rows], codes[:n_rows], X[:n_rows, 0] + codes[:n_rows], X[n_rows:]


def quietly(function, *args, **kwargs):
    """Call it without the warnings of a peer's fit, such as of convergence and deprecation."""
    with warnings.catch_warnings(action="ignore"):
        return function(*args, **kwargs)


class _Parts(pickle.Pickler):
    def __init__(self):
        super().__init__(io.BytesIO())
        self.found = []

    def persistent_id(self, value):
        self.found.append(value)
        return "dtype" if isinstance(value, np.dtype) else None  # whose fields are a shared dict


def parts_of(model):
    """Return every object that the model's pickle holds."""
    pickler = _Parts()
    pickler.dump(model)
    return pickler.found


class _WithoutFastml(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("fastml"), f"it holds {module}.{name}"
        return super().find_class(module, name)


def _assert_shares_nothing(first, second):
    mutable = (np.ndarray, list, dict, np.random.RandomState, BaseEstimator)
    theirs, ours = ([p for p in parts_of(m) if isinstance(p, mutable)] for m in (first, second))
    identities = set(map(id, theirs))
    assert not [part for part in ours if id(part) in identities]
    arrays = [part for part in ours if isinstance(part, np.ndarray)]
    for array in (part for part in theirs if isinstance(part, np.ndarray)):
        assert not any(np.may_share_memory(array, other) for other in arrays)


def assert_close(found, expected, tolerance=1e-9, name=""):
    if isinstance(expected, list | tuple):
        for found_part, expected_part in zip(found, expected, strict=True):
            assert_close(found_part, expected_part, tolerance, name)
    elif sparse.issparse(expected):
        assert_close(found.toarray(), expected.toarray(), tolerance, name)
    elif np.asarray(expected).dtype.kind == "f":
        assert np.shape(found) == np.shape(expected), name
        expected = np.asarray(expected)
        limit = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)


def assert_same_answers(found, expected, X, tolerance=1e-9, but=()):
    """Compare every method that both have. Neither may warn, as of its columns' names."""
    methods = [m for m in METHODS if m not in but and hasattr(found, m) and hasattr(expected, m)]
    assert methods or not any(hasattr(expected, method) for method in METHODS)
    for method in methods:
        with warnings.catch_warnings(action="error"), np.errstate(divide="ignore"):
            answers = getattr(found, method)(X), getattr(expected, method)(X)
        if method == "predict_log_proba":  # theirs is the logarithm of a rounded probability
            answers = [[np.exp(part) for part in answer] for answer in answers]
        assert_close(*answers, tolerance, method)


def _converted(convert, model):
    before = pickle.dumps(model)
    converted = convert(model)
    assert pickle.dumps(model) == before
    _assert_shares_nothing(model, converted)
    return converted


def exported(ours):
    """Return `to_sklearn` of it, by way of a pickle that cannot name anything of ours."""
    theirs = _converted(fastml.to_sklearn, ours)
    return _WithoutFastml(io.BytesIO(pickle.dumps(theirs))).load()


def imported(theirs, folder=None):
    """Return `from_sklearn` of it, by way of a pickle and, given a folder, of a model file."""
    ours = pickle.loads(pickle.dumps(_converted(fastml.from_sklearn, theirs)))
    if folder is None:
        return ours
    fastml.save(ours, folder / "model.fastml")
    return fastml.load(folder / "model.fastml")


def check_both_ways(ours, X, y, queries, folder=None, **comparison):
    """Fit it, and its namesake, and compare each with its conversion. Return the conversions."""
    theirs = quietly(exported(ours).fit, X, y)
    quietly(ours.fit, X, y)
    out, back = exported(ours), imported(theirs, folder)
    assert type(back) is type(ours) or not type(ours).__module__.startswith("fastml")
    assert_same_answers(out, ours, queries, **comparison)
    assert_same_answers(back, theirs, queries, **comparison)
    return out, back
