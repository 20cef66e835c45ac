"""Scalers, encoders and other transformers of single columns."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from sklearn.base import clone
from sklearn.utils._missing import is_scalar_nan

from fastml._convert.conversion import Fields
from fastml._convert.records.record import Record, fill_from, require


def _infrequent_indices(encoder: Any) -> list[np.ndarray | None] | None:
    return encoder._infrequent_indices if encoder._infrequent_enabled else None


def _grouped_codes(n_categories: int, infrequent: np.ndarray | None) -> np.ndarray | None:
    """Return each category's code, when the infrequent ones share the last."""
    if infrequent is None:
        return None
    is_frequent = np.ones(n_categories, bool)
    is_frequent[infrequent] = False
    return np.where(is_frequent, is_frequent.cumsum() - 1, is_frequent.sum())


def _restore_groups(encoder: Any, state: Fields, sizes: list[int]) -> None:
    encoder._infrequent_enabled = state["infrequent_indices"] is not None
    if encoder._infrequent_enabled:
        encoder._infrequent_indices = state["infrequent_indices"]
        columns = zip(sizes, encoder._infrequent_indices, strict=True)
        encoder._default_to_infrequent_mappings = [_grouped_codes(*column) for column in columns]


def _restore_one_hot(encoder: Any, state: Fields) -> None:
    _restore_groups(encoder, state, [len(categories) for categories in encoder.categories_])
    dropped = encoder.drop_idx_
    if dropped is not None:
        codes = [
            None if index is None else encoder._map_drop_idx_to_infrequent(column, index)
            for column, index in enumerate(dropped)
        ]
        dropped = np.array(codes, object)
    encoder._drop_idx_after_grouping = dropped
    encoder._n_features_outs = encoder._compute_n_features_outs()


def _restore_ordinal(encoder: Any, state: Fields) -> None:
    """NaN is the last category, and is never infrequent."""
    sizes = [len(categories) for categories in encoder.categories_]
    encoder._missing_indices = {}
    for column, categories in enumerate(encoder.categories_):
        if is_scalar_nan(categories[-1]):
            sizes[column] -= 1
            encoder._missing_indices[column] = sizes[column]
    _restore_groups(encoder, state, sizes)


def _restore_target(encoder: Any, _: Fields) -> None:
    encoder._infrequent_enabled = False


def _restore_polynomial(model: Any, _: Fields) -> None:
    twin = clone(model).fit(sparse.csr_array((1, model.n_features_in_)))
    require(twin.n_output_features_ == model.n_output_features_, model, "degree")
    fill_from(model, twin)


def _splines(model: Any) -> list[Fields]:
    return [
        {"knots": own.t, "coef": own.c, "degree": own.k, "extrapolate": own.extrapolate}
        for own in model.bsplines_
    ]


def _restore_splines(model: Any, state: Fields) -> None:
    model.bsplines_ = []
    for spline in state["splines"]:
        knots, coef, degree = spline["knots"], spline["coef"], spline["degree"]
        require(0 <= degree < len(coef) == len(knots) - degree - 1, model, "degree")
        # The constructor would refuse the equal knots of a constant column.
        model.bsplines_.append(BSpline.construct_fast(knots, coef, degree, spline["extrapolate"]))


def _restore_label_cache(binarizer: Any, _: Fields) -> None:
    binarizer._cached_dict = None


def _scaler(fitted: tuple[str, ...], statistics: tuple[str, ...] = ()) -> Record:
    return Record(fitted, (*statistics, "n_samples_seen_"), per_column=(*fitted, *statistics))


def _encoder(fitted: tuple[str, ...], restore: Any) -> Record:
    return Record(
        fitted,
        per_column=fitted,
        computed={"infrequent_indices": _infrequent_indices},
        restore=restore,
        scratch=("_infrequent_indices", "_default_to_infrequent_mappings"),  # of an earlier fit
    )


RECORDS = {
    "Binarizer": Record(),
    "FunctionTransformer": Record(),
    "KBinsDiscretizer": Record(
        ("bin_edges_", "n_bins_"),
        per_column=("bin_edges_", "n_bins_"),
        private={"one_hot_encoder": "_encoder"},
        predicts_with=("encode", "dtype"),
    ),
    "KernelCenterer": Record(("K_fit_rows_", "K_fit_all_"), per_column=("K_fit_rows_",)),
    "LabelBinarizer": Record(("classes_",), ("y_type_", "sparse_input_")),
    "LabelEncoder": Record(("classes_",)),
    "MaxAbsScaler": _scaler(("scale_",), ("max_abs_",)),
    "MinMaxScaler": _scaler(("scale_", "min_"), ("data_min_", "data_max_", "data_range_")),
    "MultiLabelBinarizer": Record(("classes_",), restore=_restore_label_cache),
    "Normalizer": Record(),
    "OneHotEncoder": _encoder(("categories_", "drop_idx_"), _restore_one_hot),
    "OrdinalEncoder": _encoder(("categories_",), _restore_ordinal),
    "PolynomialFeatures": Record(("n_output_features_",), restore=_restore_polynomial),
    "PowerTransformer": Record(
        ("lambdas_",), per_column=("lambdas_",), private={"standard_scaler": "_scaler"}
    ),
    "QuantileTransformer": Record(
        ("quantiles_", "references_", "n_quantiles_"),
        predicts_with=("output_distribution", "ignore_implicit_zeros", "copy"),
    ),
    "RobustScaler": _scaler(("center_", "scale_")),
    "SplineTransformer": Record(
        ("n_features_out_",), computed={"splines": _splines}, restore=_restore_splines
    ),
    "StandardScaler": _scaler(("mean_", "scale_"), ("var_",)),
    "TargetEncoder": Record(
        ("categories_", "encodings_", "target_mean_", "target_type_", "classes_"),
        per_column=("categories_",),
        restore=_restore_target,
        predicts_with=(),
    ),
}
