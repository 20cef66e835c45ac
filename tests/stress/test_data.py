"""Odd, degenerate and extreme data gets a sound answer, or an error that says why not."""

import array
import collections
import decimal
import fractions
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import has_fit_parameter

from tests.estimators import assert_same
from tests.stress.capped import Probe
from tests.stress.subjects import Structure, Subject, assert_sound, for_each, may_refuse


def each_value(kind):
    return np.vectorize(kind, [object])


def as_frame(X):
    return pd.DataFrame(X, index=np.arange(len(X))[::-1] // 2)


def with_stored_zeros(X):
    stored = sparse.csr_array(X + 1)
    stored.data -= 1
    return stored


# These hold the same numbers as the array. `contract/test_containers.py` has the ordinary ones.
ODD_ROWS = {
    "tuples": lambda X: tuple(map(tuple, X)),
    "list of rows": list,
    "deque": collections.deque,
    "array.array rows": lambda X: [array.array("d", row) for row in X],
    "memoryview": memoryview,
    "np.matrix": np.asmatrix,
    "records": lambda X: np.rec.fromarrays(X.T),
    "subclass": lambda X: X.view(type("Own", (np.ndarray,), {})),
    "decimals": each_value(decimal.Decimal),
    "fractions": each_value(fractions.Fraction),
    "uint64": lambda X: X.astype(np.uint64),
    "big-endian int16": lambda X: X.astype(">i2"),
    "negative zeros": lambda X: np.where(X == 0, -0.0, X),
    "frame with a repeated index": as_frame,
    "frame of objects": lambda X: as_frame(X).astype(object),
    "frame with repeated names": lambda X: as_frame(X).rename(columns=lambda _: "x"),
    "frame with tuples for names": lambda X: as_frame(X).rename(columns=lambda j: ("x", j)),
    "frame of sparse columns": lambda X: as_frame(X).astype(pd.SparseDtype(float, 0)),
    "frame of sparse columns filled with 1": lambda X: as_frame(X).astype(pd.SparseDtype(float, 1)),
    "arrow table": lambda X: pa.table({f"x{j}": column for j, column in enumerate(X.T)}),
    "sparse with stored zeros": with_stored_zeros,
    "dok": sparse.dok_array,
    "bsr": sparse.bsr_array,
    "dia": sparse.dia_array,
    "sparse longdouble": lambda X: sparse.csr_array(X.astype(np.longdouble)),
}
NO_ROWS = {
    "None": lambda X: None,
    "a number": lambda X: 3.0,
    "text": lambda X: "rows.csv",
    "a set": lambda X: set(map(tuple, X)),
    "a generator": lambda X: (row for row in X),
    "ragged": lambda X: [*X[:-1].tolist(), [*X[-1], 1]],
    "empty": lambda X: [],
    "an empty frame": lambda X: pd.DataFrame(X[:0]),
    "sparse vector": lambda X: sparse.coo_array(X[:, 0]),
}
ODD_TARGETS = {
    "tuple": tuple,
    "series with another index": lambda y: pd.Series(y, np.arange(len(y))[::-1]),
    "nullable": lambda y: pd.Series(y).convert_dtypes(),
    "arrow": pa.array,
    "objects": lambda y: y.astype(object),
    "big-endian": lambda y: y.astype(y.dtype.newbyteorder()),
    "strided": lambda y: y.repeat(2)[::2],
    "read-only": lambda y: np.frombuffer(y.tobytes(), y.dtype),
    "longdouble": lambda y: y.astype(np.longdouble),
}
ODD_LABELS = {
    "int8 from end to end": np.array([-128, 0, 127], np.int8),
    "int64 from end to end": np.array([-(2**63), 2**63 - 2, 2**63 - 1]),
    "uint64": np.array([0, 2**64 - 2, 2**64 - 1], np.uint64),
    "huge floats": np.array([-1e300, 0, 1e300]),
    "dates": np.array(["2001", "2002", "2003"], "M8[D]"),
    "bytes": np.array([b"a", b"b", b"c"]),
    "blank text": np.array(["", " ", "nan"]),
}


def same_or_refused(subject, X, y):
    with may_refuse(in_any_words=True):
        assert_same(subject.outcome(X, y), subject.expected, 1e-6)


def refused(subject, X, y):
    with may_refuse(in_any_words=True):
        if isinstance(subject, Structure):  # its own way to fit would trip first
            if has_fit_parameter(subject.estimator, "y"):
                subject.new().fit(X, np.arange(len(subject.data[0])) % 3)
            else:
                subject.new().fit(X)
        else:
            subject.fit(subject.new(), X, y)
        raise AssertionError("it was fitted")


def relabelled(subject, names):
    X, y = subject.data
    with may_refuse():
        found = subject.outcome(X, names[y])["predict 0"]
        known = np.isin(subject.expected["predict 0"], y)  # a vote may abstain
        assert found[known].tolist() == names[subject.expected["predict 0"][known]].tolist()


def masked(subject, X, y, **more):
    """What lies under a mask is no data."""
    with may_refuse():
        subject.fit(subject.new(), X, y, **more)
        raise AssertionError("the mask was ignored")


def odd_containers(subject):
    X, y = subject.data
    for name, pack in ODD_ROWS.items():
        yield Probe(name, lambda pack=pack: same_or_refused(subject, pack(X), y))
    for name, pack in NO_ROWS.items():
        yield Probe(name, lambda pack=pack: refused(subject, pack(X), y))
    mask = np.arange(len(X)) == 7
    if is_supervised(subject):
        for name, pack in ODD_TARGETS.items():
            yield Probe(f"y {name}", partial(same_or_refused, subject, X, pack(y)))
        yield Probe("y masked", partial(masked, subject, X, np.ma.array(y, mask=mask)))
    if is_supervised(subject) and is_classifier(subject.estimator):
        for name, names in ODD_LABELS.items():
            yield Probe(f"labels {name}", partial(relabelled, subject, names))
    if subject.takes_weights:
        weights = np.ma.array(np.ones(len(X)), mask=mask)
        yield Probe("weights masked", partial(masked, subject, X, y, sample_weight=weights))


def is_supervised(subject):
    kind = subject.estimator
    return not isinstance(subject, Structure) and (is_classifier(kind) or is_regressor(kind))


@for_each()
def test_odd_containers(subject):
    if settings := getattr(subject.case, "for_sparse", None):
        subject = Subject(subject.case._replace(estimator=subject.new(**settings)))
    subject.assert_withstands(odd_containers(subject))


@for_each()
@pytest.mark.filterwarnings("ignore")
def test_odd_polars_frames(subject):
    """These stay in this process, as polars hangs in a forked child."""
    X, y = subject.data
    same_or_refused(subject, pl.DataFrame(X).cast(pl.Decimal(9, 2)), y)
    refused(subject, pl.LazyFrame(X), y)


def with_first(values, first):
    values = values.astype(float)
    values.flat[0] = first
    return values


def signs(X):
    return (-1.0) ** np.arange(len(X))[:, None]


LARGEST = np.finfo(float).max
DEGENERATE = {
    "one row": lambda X, y: (X[:1], y[:1]),
    "two rows": lambda X, y: (X[:2], y[:2]),
    "a row for each class": lambda X, y: (X[:3], y[:3]),
    "one column": lambda X, y: (X[:, :1], y),
    "one value": lambda X, y: (X[:1, :1], y[:1]),
    "more columns than rows": lambda X, y: (np.tile(X[:9], 8), y[:9]),
    "zeros": lambda X, y: (0 * X, y),
    "sparse with nothing stored": lambda X, y: (sparse.csr_array(X.shape), y),
    "ones, with no strides": lambda X, y: (np.broadcast_to(1.0, X.shape), y),
    "booleans": lambda X, y: (X.mean() < X, y),
    "two distinct rows": lambda X, y: (X[np.arange(len(X)) % 2], y),
    "equal columns": lambda X, y: (X[:, [0] * X.shape[1]], y),
    "rows one bit apart": lambda X, y: (1 - (X.mean() < X) * 2.0**-53, y),
    "only missing values": lambda X, y: (X * np.nan, y),
    "a column of missing values": lambda X, y: (X * with_first(np.ones(X.shape[1]), np.nan), y),
    "one target": lambda X, y: (X, y[[1] * len(y)]),
    "zero targets": lambda X, y: (X, 0 * y),
    "a lone target": lambda X, y: (X, with_first(0 * y + 1, 2)),
    "a target for each row": lambda X, y: (X[:20], 1 + np.arange(20)),
    "the ends of float64": lambda X, y: (signs(X) * (X / X.max()) * LARGEST, y),
    "the ends of float32": lambda X, y: ((signs(X) * (X / X.max()) * 3.4e38).astype("f4"), y),
    "the ends of int64": lambda X, y: (np.where(X.mean() < X, 2**63 - 1, -(2**63)), y),
    "subnormal": lambda X, y: (X * 5e-324, y),
    "subnormal float32": lambda X, y: ((X * 1.5e-45).astype("f4"), y),
    **{
        f"{name} {size}": partial(spoil, size=size)
        for size in (1e300, 1e60, 1e18, 1e-60, 1e-300)
        for name, spoil in {
            "one value of": lambda X, y, size: (with_first(X, size), y),
            "constant at": lambda X, y, size: (np.full(X.shape, size), y),
            "a column times": lambda X, y, size: (X * with_first(np.ones(X.shape[1]), size), y),
            "one target of": lambda X, y, size: (X, with_first(y, size)),
        }.items()
    },
}
WEIGHTS = {
    "one row weighs": lambda y: np.arange(len(y)) == 1,
    "one class weighs": lambda y: np.arange(len(y)) % 3 == 1,
    "one weight of 1e300": lambda y: with_first(np.ones(len(y)), 1e300),
    "one weight of 1e30": lambda y: with_first(np.ones(len(y)), 1e30),
    "one weight of 1e-300": lambda y: with_first(np.ones(len(y)), 1e-300),
    "a class weighs 1e-300": lambda y: np.where(np.arange(len(y)) % 3, 1, 1e-300),
    "subnormal weights": lambda y: np.full(len(y), 5e-324),
}


def sound_or_refused(subject, X, y, **more):
    with may_refuse():
        model = subject.fit(subject.new(), X, y, **more)
        assert_sound(subject.ask(model, X), model)


def asked_afar(subject, size):
    """A wild row among the queries gets a sound answer, and changes no other row's."""
    X, model = subject.data[0], subject.fitted()
    with may_refuse():
        found = subject.ask(model, np.vstack([X[:-1], np.full(X.shape[1], size)]))
        assert_sound(found, model)
        if not isinstance(subject, Structure):
            others = [{k: v[:-1] for k, v in own.items()} for own in (found, subject.expected)]
            assert_same(*others, 1e-9)


def power_of(plain, moved, unit):
    """Return 0 if an answer ignores the unit, 1 if it follows it, and otherwise None."""
    limit = 1e-6 * np.abs(plain).max()
    errors = [np.abs(moved / unit**p - plain).max() for p in (0, 1) if moved.shape == plain.shape]
    return next((power for power, error in enumerate(errors) if error <= limit), None)


def in_unit(subject, what, unit):
    """Return the answers for X, y or the weights in another unit."""
    X, y = subject.data
    if what == "weights":
        return subject.outcome(X, y, sample_weight=unit * (1.0 + np.arange(len(X)) % 4))
    return subject.outcome(X * unit, y) if what == "X" else subject.outcome(X, y * unit)


def rescaled(subject, what, unit):
    """An answer that ignores or follows a mild change of unit does so for an extreme one."""
    with may_refuse():
        assert_sound(found := in_unit(subject, what, unit))
        mild = 2.0 ** (20 if unit > 1 else -20)
        plain, moved = in_unit(subject, what, 1), in_unit(subject, what, mild)
        powers = {name: power_of(plain[name], moved[name], mild) for name in plain}
        is_lawful = what != "X" or getattr(subject.case, "scale_invariant", True)
        if is_lawful and None not in powers.values():
            found = {name: found[name] / unit**power for name, power in powers.items()}
            assert_same(found, {name: 1.0 * value for name, value in plain.items()}, 1e-5)


def hard_values(subject):
    X, y = subject.data
    for name, spoil in DEGENERATE.items():
        if y is not None or "target" not in name:
            rows, targets = spoil(X, X[:, 0] if y is None else y)
            yield Probe(name, partial(sound_or_refused, subject, rows, targets))
    if subject.takes_weights:
        for name, weigh in WEIGHTS.items():
            yield Probe(name, partial(sound_or_refused, subject, X, y, sample_weight=weigh(y)))
    for size in (LARGEST, -1e300, 1e60, 1e18, 1e-300):
        yield Probe(f"asked about {size:.0e}", partial(asked_afar, subject, size))
    with_units = ["X"]
    if y is not None and is_regressor(subject.estimator):
        with_units.append("y")
    if subject.takes_weights:
        with_units.append("weights")
    for what in with_units:
        for power in (997, 400, 200, -200, -400, -997):
            yield Probe(f"{what} * 2.0**{power}", partial(rescaled, subject, what, 2.0**power))


@for_each()
def test_degenerate_and_extreme_values(subject):
    subject.assert_withstands(hard_values(subject))
