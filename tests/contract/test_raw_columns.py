"""Columns far from zero, or in tiny or huge units, give the answers of tidy ones."""

import numpy as np
import pytest

from tests.estimators import answers, assert_same, for_each, sample

pytestmark = pytest.mark.sweep


@for_each(lambda case: case.shift_invariant)
@pytest.mark.parametrize("n_rows", [90, 6000])
@pytest.mark.parametrize(
    ("dtype", "offset", "tolerance"),
    # A fitted coordinate rounds to the dtype's spacing at the offset: 2⁻²² and 2⁻⁷.
    [(np.float64, 1.7e9, 1e-7), (np.float32, 1e5, 1e-3)],
)
def test_far_from_zero(case, n_rows, dtype, offset, tolerance):
    X, y = sample(case, n_rows, 64)
    far = (X + offset * (np.arange(64) % 2)).astype(dtype)
    found, expected = (case.new(**case.for_shifts or {}).fit(rows, y) for rows in (far, X))
    assert_same(answers(found, far), answers(expected, X), tolerance)


@for_each(lambda case: case.shift_invariant and case.converges and hasattr(case.estimator, "tol"))
def test_far_from_zero_at_the_default_tolerance(case):
    X, y = sample(case, 6000, 64)
    far = X + 1.7e9 * (np.arange(64) % 2)
    settings = {**(case.for_shifts or {}), "tol": type(case.estimator)().tol}
    found, expected = (case.new(**settings).fit(rows, y) for rows in (far, X))
    assert_same(answers(found, far), answers(expected, X), 1e-4)


@for_each(lambda case: case.scale_invariant)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("unit", [2.0**-80, 2.0**80])
def test_any_unit(case, dtype, unit):
    X, y = sample(case, 6000, 64)
    X = X.astype(dtype)
    found = answers(case.new().fit(X * unit, y), X * unit)
    expected = answers(case.new().fit(X, y), X)
    has_units = case.module in (
        "cluster",
        "neighbors",
        "decomposition",
        "manifold",
        "neural_network",
    )
    if has_units and case.name not in ("TSNE", "UMAP", "SpectralEmbedding"):
        for distances in {"transform 0", "kneighbors 0"} & found.keys():
            found[distances] /= unit
    assert_same(found, expected, 1e-9)
