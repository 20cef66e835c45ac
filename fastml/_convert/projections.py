"""Principal components, linear discriminants, NCA and multidimensional scaling."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import KernelCenterer

from fastml._convert.conversion import DROP, Conversion, Fields, refuse
from fastml_kernels.projection.kernel_pca import DOUBLE
from fastml_kernels.projection.lda import WithinCovariance, discriminants, spectrum_of
from fastml_kernels.runtime.arrays import working_dtype
from fastml_kernels.runtime.blas import single_threaded_blas


def _check_whitening(source: Any, _: Any) -> Fields:
    """They divide by no less than the machine epsilon, and we by any deviation but zero."""
    variances = source.explained_variance_
    is_tiny = np.sqrt(variances) < np.finfo(variances.dtype).eps
    if source.whiten and is_tiny.any():
        cause = f"the libraries whiten component {is_tiny.argmax()}, of no variance, differently"
        refuse(source, cause, "Keep fewer components, or rescale X if its units are tiny.")
    return {}


def _their_discriminants(ours: Any, _: Any) -> Fields:
    return dict.fromkeys(("_max_components", "_n_features_out"), ours._n_features_out)


def _our_discriminants(theirs: Any, _: Any) -> Fields:
    """Add what only some of their solvers compute, since each of ours can transform."""
    if theirs.solver == "svd":
        return {}
    priors, means = theirs.priors_.astype(np.float64), theirs.means_.astype(np.float64)
    centre = priors @ means
    if theirs.solver == "eigen":
        return {"xbar_": centre}
    within = WithinCovariance(theirs.covariance_.astype(np.float64))
    whitening = spectrum_of(within, means - centre).whitening(theirs.tol)
    scalings, ratios = discriminants(whitening, means - centre, priors)
    fractions = (ratios / (ratios.sum() or 1))[: theirs.n_components]
    return {"xbar_": centre, "scalings_": scalings, "explained_variance_ratio_": fractions}


def _our_dissimilarities(theirs: Any, _: Any) -> Fields:
    return {"_distances": np.asarray(theirs.dissimilarity_matrix_, np.float64)}


def _their_centerer(ours: Any, _: Any) -> Fields:
    """They centre the kernel as it is, whose means differ from those about our origin."""
    values = ours.eigenvalues_
    n_large = np.count_nonzero(values > DOUBLE.zero_fraction * values.max(initial=0))
    if n_large < np.count_nonzero(values):
        refuse(
            ours,
            "its smallest components would be lost to rounding in scikit-learn's kernel matrix",
            f"Standardise the columns, use PCA, or set n_components={n_large}.",
        )
    means = ours._kernel_means
    n_samples = len(means)
    if hasattr(ours, "_origin"):
        with single_threaded_blas:
            average = ours._expansion(ours.X_fit_, np.full((n_samples, 1), 1 / n_samples))
            means = average(ours.X_fit_, ours.n_jobs)[:, 0]
    centerer = KernelCenterer().set_output(transform="default")
    centerer.K_fit_rows_ = means
    centerer.K_fit_all_ = means.mean()
    centerer.n_features_in_ = n_samples
    # In float32, their kernel would lose the digits of rows that are far from zero.
    return {"_centerer": centerer, "X_fit_": ours.X_fit_.astype(np.float64), "gamma_": ours.gamma_}


def _our_kernel(theirs: Any, ours: Any) -> Fields:
    X = theirs.X_fit_.astype(working_dtype(theirs.X_fit_.dtype))
    if sparse.issparse(X):
        X.sum_duplicates()
    return {
        "X_fit_": X,
        "_function": ours._function_fields(X.shape[1]) | {"gamma": float(theirs.gamma_)},
        "_kernel_means": np.asarray(theirs._centerer.K_fit_rows_, np.float64),
    }


_SPECTRUM = ("singular_values_", "explained_variance_", "explained_variance_ratio_")
_CLASSES = ("coef_", "intercept_", "priors_", "means_", "xbar_", "covariance_")
_EMBEDDING = ("embedding_", "dissimilarity_matrix_")
CONVERSIONS = {
    "ClassicalMDS": Conversion((*_EMBEDDING, "eigenvalues_"), our_state=_our_dissimilarities),
    "KernelPCA": Conversion(
        ("eigenvalues_", "eigenvectors_", "X_transformed_fit_", "dual_coef_"),
        _their_centerer,
        _our_kernel,
        their_params=lambda ours: {"cache_size": DROP},
    ),
    "LinearDiscriminantAnalysis": Conversion(
        (*_CLASSES, "scalings_", "explained_variance_ratio_"),
        _their_discriminants,
        _our_discriminants,
    ),
    "MDS": Conversion(
        (*_EMBEDDING, "stress_", "n_iter_"),
        our_state=_our_dissimilarities,
        their_params=lambda ours: {"n_init": DROP} if ours.n_init == "warn" else {},
    ),
    "NeighborhoodComponentsAnalysis": Conversion(
        ("components_", "n_iter_"),
        their_state=lambda ours, _: {"random_state_": ours.random_state_},
    ),
    "PCA": Conversion(
        (*_SPECTRUM, "components_", "mean_", "noise_variance_", "n_components_", "n_samples_"),
        _check_whitening,
        _check_whitening,
    ),
}
