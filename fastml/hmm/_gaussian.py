"""Hidden Markov models of Gaussian vectors."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array
from fastml._shared.distributions import check_definite, check_shaped
from fastml.hmm._hmm import PRIOR, HiddenMarkovModel, Start, check_prior
from fastml_kernels.chain.baum_welch import (
    Learner,
    Model,
    NormalPrior,
    raised,
    vector_learner,
)
from fastml_kernels.chain.emissions import Vectors
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.chain.starts import from_incomplete_rows, from_row_clusters
from fastml_kernels.data.rows import ArrayRows, max_abs
from fastml_kernels.mixture import covariances, starts
from fastml_kernels.mixture.gaussians import Gaussians, diagonals, products
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix

USUAL_MIN_COVAR, USUAL_COVARS_PRIOR = 1e-3, 1e-2


class GaussianHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit Gaussian vectors.

    NaN is a value that was not observed: the rest of its row still counts. Fit the model, or set
    `startprob_`, `transmat_`, `means_` and `covars_` by hand.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
        As in `GaussianMixture`.
    min_covar : float or "auto", default="auto"
        Is added to the first variances, and to any that collapse. "auto" is 0.001, or a hundredth
        of a column's variance, apart from outliers and the space between groups, if that is less.
    startprob_prior, transmat_prior
        As in `CategoricalHMM`.
    means_prior, means_weight : float or array-like, default=0
        The prior means, and how many steps they count for.
    covars_prior, covars_weight : float, array-like or "auto", and float, default="auto" and 1
        What is added to a state's sums of squares, and the prior's degrees of freedom. "auto" is
        0.01, or a tenth of that variance if that is less.
    algorithm, random_state, n_iter, tol, verbose
        As in `CategoricalHMM`.
    params, init_params : str, default="stmc"
        Which of the starts, transitions, means and covariances are learned, and which are first set
        anew. The means come from k-means. With "t", "m" and "c", all four come from its clusters;
        otherwise the covariances are the data's.
    implementation, n_init, n_jobs
        As in `CategoricalHMM`.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
        The states' means.
    covars_ : ndarray of shape (n_components, n_features, n_features)
        The states' covariances. Set it in that shape, or the type's: (k, d), (d, d) or (k,).
    n_features : int
        The number of columns.
    startprob_, transmat_, monitor_, n_features_in_, feature_names_in_
        As in `CategoricalHMM`.

    Examples
    --------
    >>> from fastml.hmm import GaussianHMM
    >>> X = [[0.1], [-0.1], [0.0], [5.1], [4.9], [None], [5.0], [0.0], [0.2]]
    >>> model = GaussianHMM(2, n_iter=50, random_state=0).fit(X)
    >>> model.means_[model.predict(X), 0].round().tolist()
    [0.0, 0.0, 0.0, 5.0, 5.0, 5.0, 5.0, 0.0, 0.0]
    """

    _rules: ClassVar = {
        **HiddenMarkovModel._rules,
        "covariance_type": params.one_of(*covariances.TYPES),
        "min_covar": params.real(0) | params.one_of("auto"),
        "means_prior": params.real(ends="()") | params.ARRAY,
        "means_weight": PRIOR,
        "covars_prior": PRIOR | params.one_of("auto"),
        "covars_weight": params.real(0),
    }
    _state: ClassVar = {
        **HiddenMarkovModel._state,
        "means_": Array("f", None),
        "_covars_": Array("f", None),
    }
    _letters: ClassVar = {**HiddenMarkovModel._letters, "m": "means_", "c": "_covars_"}

    covariance_type: str
    min_covar: Any
    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: float
    means_: Floats

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | str = "auto",
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = "auto",
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    @property
    def n_features(self) -> int:
        """The number of columns. Setting it changes nothing: the means or the data say it."""
        return self.means_.shape[-1] if "means_" in vars(self) else self.n_features_in_

    @n_features.setter
    def n_features(self, _: int) -> None:
        pass

    @property
    def covars_(self) -> Floats:
        """A copy of the covariances, as whole matrices."""
        self._require_set("_covars_")
        squares = self._covariances(
            self.n_features if "means_" in vars(self) else self._covars_.shape[-1]
        )[0]
        return squares if squares.ndim == 3 else squares[:, None] * np.eye(squares.shape[1])

    @covars_.setter
    def covars_(self, value: Any) -> None:
        self._covars_ = np.array(value, float)

    def _covariances(self, d: int) -> tuple[Floats, Floats]:
        """Take the type's own shape, or a wider one that says the same."""
        given, k, kind = self._covars_, self.n_components, self.covariance_type
        if kind == "spherical" and given.size == k:
            given = given.reshape(k)
        if kind in ("diag", "spherical") and given.shape == (k, d, d):
            given = given if (given * (1 - np.eye(d))).any() else diagonals(given)
        if kind == "spherical" and given.shape == (k, d) and not np.ptp(given, axis=1).any():
            given = given[:, 0]
        if kind == "tied" and given.shape == (k, d, d) and not np.ptp(given, axis=0).any():
            given = given[0]
        return check_definite(given, kind, k, d, "covars_")

    def _means(self, d: int) -> Floats:
        means = check_shaped(self.means_, (self.n_components, d), "means_")
        check_products(abs(means).max(), "means_")
        return means

    def _emissions(self) -> Gaussians:
        d = max(1, np.atleast_2d(self.means_).shape[-1])
        means, (squares, factors) = self._means(d), self._covariances(d)
        return Gaussians(means, squares, factors=factors)

    def _observations(self, X: Matrix, schema: Schema, emissions: Any) -> Floats:
        check_products(check_finite(X, schema, self.n_jobs, allow_nan=True))
        if emissions is None and "m" in self.init_params:
            self.__dict__.pop("means_", None)
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but GaussianHMM is expecting {self.n_features} "
                "features as input."
            )
        return X

    def _has_gaps(self, X: Floats) -> bool:
        return bool(np.isnan(max_abs(X, self.n_jobs)))

    def _observer(self, emissions: Gaussians, data: Floats) -> Vectors:
        own = emissions.means, emissions.covariances, self._has_gaps(data), emissions.factors
        return Vectors(Gaussians(*own), data)

    def _prior(self, variances: Floats) -> NormalPrior:
        k = self.n_components
        d = len(variances)
        kind = self.covariance_type
        given = self.covars_prior
        is_full = kind in ("full", "tied")
        if isinstance(given, str):
            given = products(
                np.sqrt(covariances.automatic(USUAL_COVARS_PRIOR, variances))[None], is_full
            )
        elif kind == "spherical" and np.shape(given) == (k,):
            given = np.reshape(given, (k, 1))
        return NormalPrior(
            check_prior(self.means_prior, (k, d), "means_prior", -np.inf),
            check_prior(self.means_weight, (k, d), "means_weight"),
            check_prior(given, (k, d, d)[: 2 + is_full], "covars_prior", -np.inf if is_full else 0),
            max(float(self.covars_weight) - (d if is_full else 1), 0),
        )

    def _training(self, data: Floats, drawn: set[str], plan: Plan) -> tuple[Start, Learner]:
        k, d, kind = int(self.n_components), data.shape[1], self.covariance_type
        has_gaps = self._has_gaps(data)
        source = ArrayRows(data, None, self.n_jobs)
        centre, variances = covariances.column_moments(source)
        local = covariances.local_variances(source, variances)
        prior, floor = self._prior(local), covariances.automatic(USUAL_MIN_COVAR, local)
        floor = floor if self.min_covar == "auto" else np.full(d, float(self.min_covar))
        if "c" in drawn:
            squares = raised(starts.overall(source, centre, variances, k, kind, floor), floor, kind)
        else:
            squares = self._covariances(d)[0]

        def start(random: np.random.Generator, first: Model, is_hidden: bool) -> Model:
            means = np.tile(centre, (k, 1)) if "m" in drawn else self._means(d)
            if "m" in drawn and is_hidden:
                means = starts.sample_centres(data, centre, k, random, self.n_jobs)
                if {"t", "c"} <= drawn and has_gaps:
                    return from_incomplete_rows(data, means, centre, kind, floor, plan)
                if {"t", "c"} <= drawn:
                    return from_row_clusters(data, means, kind, floor, plan)
            return first._replace(emissions=Gaussians(means, squares, has_gaps))

        return start, vector_learner(data, prior, kind, floor)

    def _publish(self, emissions: Gaussians) -> None:
        self.means_ = emissions.means.copy()
        self._covars_ = covariances.compact(emissions.covariances, self.covariance_type)

    def _draw(self, emissions: Gaussians, states: Ints, random: Any) -> Floats:
        return emissions.draw(states, random)

    def _sizes(self) -> tuple[int, int, int]:
        k, d, kind = int(self.n_components), self.n_features, self.covariance_type
        return (
            k * d + covariances.n_free(kind, k, d),
            k * d * (d if kind in ("full", "tied") else 4),
            d,
        )
