"""Scalers, the imputer and the transformer of columns."""

from typing import Any

import numpy as np
from sklearn.impute import MissingIndicator
from sklearn.utils._missing import is_scalar_nan

from fastml._convert.conversion import Conversion, Fields, attributes, refuse


def _scaler(*statistics: str, their_state: Any = lambda ours, theirs: {}) -> Conversion:
    """Return the conversion of a scaler, whose statistics may also have been set by hand."""
    return Conversion(
        (*statistics, "n_samples_seen_"),
        their_state,
        is_fitted=lambda model: hasattr(model, "n_features_in_"),
        assigned=lambda model: attributes(model, *statistics),
    )


def _their_count(ours: Any, _: Any) -> Fields:
    """Their `partial_fit` needs NumPy's kind of number."""
    return {"n_samples_seen_": np.asarray(ours.n_samples_seen_)[()]}


def _their_imputer(ours: Any, _: Any) -> Fields:
    if "_had_none" in vars(ours) and is_scalar_nan(ours.missing_values):
        refuse(
            ours,
            "its training rows had None, which scikit-learn's missing_values=np.nan does not fill",
            "Fit it with missing_values=pd.NA, which fills every missing value in both libraries.",
        )
    indicator = None
    if "_indicated" in vars(ours):
        is_indicated = np.isin(np.arange(ours.n_features_in_), ours._indicated)
        indicator = MissingIndicator(missing_values=ours.missing_values, error_on_new=False)
        indicator._fit(is_indicated[None], precomputed=True)
    dtype = ours._fill_dtype
    return {"indicator_": indicator, "_fit_dtype": dtype, "_fill_dtype": dtype}


def _our_imputer(theirs: Any, _: Any) -> Fields:
    dtype = theirs._fill_dtype
    is_rare_float = dtype.kind == "f" and dtype.itemsize not in (4, 8)
    state = {
        "_dtype_name": "float64" if is_rare_float else dtype.name,
        "statistics_": theirs.statistics_.astype(np.result_type(theirs.statistics_, np.float64)),
    }
    if dtype.kind == "O" and is_scalar_nan(theirs.missing_values):
        state["_keeps_none"] = True
    if theirs.indicator_ is not None:
        state["_indicated"] = theirs.indicator_.features_
    return state


_BRANCHES = ("transformers_", "_columns", "_remainder", "_transformer_to_input_indices")
_OUTPUT = ("sparse_output_", "output_indices_", "_transformers_feature_names_out")
CONVERSIONS = {
    "ColumnTransformer": Conversion((*_BRANCHES, *_OUTPUT)),
    "MinMaxScaler": _scaler("scale_", "min_", "data_min_", "data_max_", "data_range_"),
    "SimpleImputer": Conversion(("statistics_",), _their_imputer, _our_imputer),
    "StandardScaler": _scaler("mean_", "var_", "scale_", their_state=_their_count),
}
