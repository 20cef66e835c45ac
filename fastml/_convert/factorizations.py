"""The truncated SVD and non-negative matrix factorisation."""

from typing import Any

from fastml._convert.conversion import Conversion, Fields, refuse
from fastml.decomposition._nmf import BETAS
from fastml_kernels.factorization.problem import USUAL_FLOOR

# Their updates distort a model whose entries of W·H lie below their floor. Ours is lower for small
# values in X, which does no harm while the components' largest entry is at least this.
MIN_PEAK = USUAL_FLOOR**0.5


def _their_nmf(ours: Any, _: Any) -> Fields:
    if ours._floor < USUAL_FLOOR and ours.components_.max() < MIN_PEAK:
        cause = f"its values are tiny, and their transform takes W·H to be over {USUAL_FLOOR:.1e}"
        refuse(ours, cause, "Rescale X to values nearer 1, and fit again.")
    beta = BETAS.get(ours.beta_loss, ours.beta_loss)
    return {"_n_components": ours.n_components_, "_beta_loss": beta}


def _our_nmf(*_: Any) -> Fields:
    return {"_floor": USUAL_FLOOR}


CONVERSIONS = {
    "NMF": Conversion(
        ("components_", "n_components_", "reconstruction_err_", "n_iter_"),
        _their_nmf,
        _our_nmf,
        keeps_float32=True,
    ),
    "TruncatedSVD": Conversion(
        ("components_", "singular_values_", "explained_variance_", "explained_variance_ratio_"),
        keeps_float32=True,
    ),
}
