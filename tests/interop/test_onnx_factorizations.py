"""NMF's iterations in onnxruntime, under each solver and loss."""

import numpy as np
import pytest
from sklearn.datasets import load_wine

from fastml.decomposition import NMF
from tests.interop.onnx_graphs import assert_exports

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_iter": 13, "alpha_W": 0.01, "l1_ratio": 0.5},
        {"max_iter": 3, "solver": "mu", "alpha_W": 0.01, "l1_ratio": 0.5},
        *({"solver": "mu", "beta_loss": beta} for beta in (0, 0.5, 1, 1.5, 2, 3)),
    ],
    ids=str,
)
def test_nmf(settings):
    X = np.random.default_rng(0).poisson(2, (40, 6)).astype(float)
    X[7] = 0
    X += settings.get("beta_loss") == 0
    assert_exports(NMF(3, random_state=0, **settings).fit(X), X, tolerance=1e-9)


@pytest.mark.parametrize("penalty", [{}, {"alpha_W": 0.01, "l1_ratio": 0.5}], ids=str)
def test_nmf_of_nearly_parallel_components(penalty):
    X = load_wine().data
    model = NMF(6, random_state=0).fit(X).set_params(**penalty)
    X[7] = 0
    assert_exports(model, X, tolerance=1e-8)
