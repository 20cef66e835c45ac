"""NMF as a function, which can also hold H fixed."""

from typing import Any

from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.dask_input import compute_together
from fastml._warnings import warn
from fastml.decomposition._nmf import NMF
from fastml.decomposition._nmf_start import given_components
from fastml_kernels.runtime.arrays import Floats


def non_negative_factorization(
    X: ArrayLike,
    W: ArrayLike | None = None,
    H: ArrayLike | None = None,
    n_components: int | str | None = "auto",
    *,
    init: str | None = None,
    update_H: bool = True,
    solver: str = "cd",
    beta_loss: float | str = "frobenius",
    tol: float = 1e-4,
    max_iter: int = 200,
    alpha_W: float = 0.0,
    alpha_H: float | str = "same",
    l1_ratio: float = 0.0,
    random_state: Any = None,
    verbose: int = 0,
    shuffle: bool = False,
    n_jobs: int | None = None,
) -> tuple[Floats, Floats, int]:
    """Find W and H with no negative entry such that X ≈ W·H, or find W for a given H.

    It seeks a local minimum of::

        loss(X, W·H) + n_features·alpha_W·penalty(W) + n_samples·alpha_H·penalty(H)

    where penalty(F) = l1_ratio·ΣF + ½·(1 − l1_ratio)·ΣF².

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Rows with no negative value.
    W : array-like of shape (n_samples, n_components), default=None
        The initial W, for `init="custom"` with `update_H`.
    H : array-like of shape (n_components, n_features), default=None
        The initial H for `init="custom"`, or the fixed H without `update_H`.
    n_components : int, "auto" or None, default="auto"
        The rows of H. None is the number of features, and so is "auto" unless H is given.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random", "custom"} or None, default=None
        The initial factors: from the SVD, with its zeros kept, filled with X's mean or filled at
        random; random; or the given ones. None is "nndsvda" if X's shape allows, else "random".
    update_H : bool, default=True
        If False, H stays as it is given, and each row of W is solved for on its own. Under the
        Frobenius loss, that is non-negative least squares for either `solver`.
    solver : {"cd", "mu"}, default="cd"
        Coordinate descent, for the Frobenius loss only, or multiplicative updates, for any loss.
    beta_loss : {"frobenius", "kullback-leibler", "itakura-saito"} or float, default="frobenius"
        The β of the β-divergence. The names stand for 2, 1 and 0.
    tol : float, default=1e-4
        The fraction of the first projected gradient ("cd") or error ("mu") that ends the search.
    max_iter : int, default=200
        The maximum number of iterations.
    alpha_W : float, default=0.0
        The strength of the penalty on W.
    alpha_H : float or "same", default="same"
        The strength of the penalty on H. "same" is `alpha_W`.
    l1_ratio : float, default=0.0
        The L1 norm's part of the penalty, from 0 to 1. The rest is half the squared L2 norm.
    random_state : int, RandomState or None, default=None
        Seeds the initial factors and `shuffle`.
    verbose : int, default=0
        If positive, show a progress bar.
    shuffle : bool, default=False
        Whether "cd" takes the components in a random order while it updates both factors.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores.

    Returns
    -------
    W : ndarray of shape (n_samples, n_components)
        How much of each part each row has.
    H : ndarray of shape (n_components, n_features)
        The parts.
    n_iter : int
        The iterations that were made.

    Examples
    --------
    >>> from fastml.decomposition import non_negative_factorization
    >>> parts = [[1.0, 2.0, 0.0], [0.0, 0.0, 1.0]]
    >>> W, _, _ = non_negative_factorization([[3.0, 6.0, 2.0]], H=parts, update_H=False)
    >>> W.round(6).tolist()
    [[3.0, 2.0]]
    """
    settings = {name: value for name, value in locals().items() if name in NMF._rules}
    rules = {**NMF._rules, "update_H": params.BOOLEAN}
    params.check_params("non_negative_factorization", rules, {**settings, "update_H": update_H})
    X, W = compute_together(X=X, W=W)
    model = NMF(**settings)
    if update_H:
        return model._fit(X, W, H), model.components_, model.n_iter_
    if W is not None:
        warn("When update_H=False, the provided initial W is not used.", RuntimeWarning)
    data = model._learn_rows(X)
    components = given_components(model, data, H)
    coefficients, n_iter = model._solve(data.X, components)
    return coefficients, components, n_iter
