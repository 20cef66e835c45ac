"""The columns of histogram boosting, and the codes of their categories.

scikit-learn's booster first passes X through a `ColumnTransformer`, which moves the category
columns to the front and encodes them. Its trees number the features in that order.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble._hist_gradient_boosting.binning import _BinMapper

from fastml._base.categories import category_codes, sorted_categories
from fastml._base.schema import Schema
from fastml._convert.conversion import Fields, plain_schema, refuse
from fastml.tree._binary import features_of_listed_categories
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.tree.packing import category_code

# scikit-learn codes a category in one byte, and keeps a code for missing values.
MAX_CATEGORIES = 255
NO_CODE = -1


class Columns(NamedTuple):
    """How scikit-learn's trees see the columns of X."""

    order: Ints  # the column of X that each of their features is
    our_codes: dict[int, Ints]  # by category column: our code for each of theirs, or `NO_CODE`


def _columns(n_features: int, our_codes: dict[int, Ints]) -> Columns:
    is_numeric = ~np.isin(np.arange(n_features), list(our_codes))
    return Columns(np.argsort(is_numeric, kind="stable"), our_codes)


def _listed_codes(ours: Any, column: int) -> Ints:
    """Return the categories that some split lists. The others all go with missing values."""
    codes = []
    for member in ours._trees:
        tree = member._get_tree()
        is_own = features_of_listed_categories(tree) == column
        codes.append(category_code(tree.categories[is_own]))
    return np.unique(np.concatenate(codes))


def their_columns(ours: Any) -> Columns:
    """Return the columns for the copy of our model."""
    our_codes = {}
    for j, n_categories in sorted(ours._schema.n_categories.items()):
        our_codes[j] = np.arange(n_categories)
        if n_categories > MAX_CATEGORIES:
            our_codes[j] = _listed_codes(ours, j)
        if len(our_codes[j]) > MAX_CATEGORIES:
            refuse(
                ours,
                f"its splits name {len(our_codes[j]):,} categories of {ours._schema.column(j)}, "
                f"and its namesake takes {MAX_CATEGORIES}",
                "Merge the rare ones first, with OrdinalEncoder(max_categories=255), or use "
                "TargetEncoder.",
            )
    return _columns(ours.n_features_in_, our_codes)


def _encoder_categories(ours: Any, column: int, codes: Ints) -> np.ndarray:
    """Return some of a column's categories as `OrdinalEncoder` keeps them."""
    values = [ours._schema.categories[column][code] for code in codes]
    if not values:
        return np.array([np.nan])
    if all(isinstance(value, str) for value in values):
        return np.array(values, object)
    if not all(isinstance(value, Real) for value in values):
        refuse(
            ours,
            f"the categories of {ours._schema.column(column)} are neither all text nor all "
            "numbers, as its namesake needs",
            "Convert the column to text before fitting.",
        )
    return np.array(values)


def _fit_preprocessor(ours: Any, theirs: Any, columns: Columns) -> None:
    """Give scikit-learn's booster its preprocessor: fitted to a row of zeros, and then filled."""
    is_categorical = np.isin(np.arange(ours.n_features_in_), list(columns.our_codes))
    setting, theirs.categorical_features = theirs.categorical_features, is_categorical
    theirs._preprocess_X(np.zeros((1, ours.n_features_in_)), reset=True)
    theirs.categorical_features = setting
    parts = theirs._preprocessor.named_transformers_
    parts["encoder"].categories_ = [
        _encoder_categories(ours, j, codes) for j, codes in columns.our_codes.items()
    ]
    parts["encoder"]._missing_indices = {
        k: 0 for k, codes in enumerate(columns.our_codes.values()) if not len(codes)
    }
    if ours._schema.names:
        names = np.array(ours._schema.names, object)
        theirs._preprocessor.feature_names_in_ = names
        parts["encoder"].feature_names_in_ = names[is_categorical]
        parts["numerical"].feature_names_in_ = names[~is_categorical]


def their_preprocessing(ours: Any, theirs: Any, columns: Columns) -> Fields:
    """Return the attributes by which scikit-learn's booster reads X. It has no numeric bins."""
    n_numeric = ours.n_features_in_ - len(columns.our_codes)
    known = [np.arange(len(codes), dtype=float) for codes in columns.our_codes.values()]
    mapper = _BinMapper()
    mapper.is_categorical_ = (np.arange(ours.n_features_in_) < len(known)).astype(np.uint8)
    mapper.bin_thresholds_ = [*known, *np.empty((n_numeric, 0))]
    mapper.n_bins_non_missing_ = np.array([*map(len, known), *[1] * n_numeric], np.uint32)
    mapper.missing_values_bin_idx_ = MAX_CATEGORIES
    fields = {"_bin_mapper": mapper, "_n_features": ours.n_features_in_}
    if not known:
        return fields | dict.fromkeys(
            ("is_categorical_", "_is_categorical_remapped", "_preprocessor")
        )
    _fit_preprocessor(ours, theirs, columns)
    return fields


def our_columns(theirs: Any) -> tuple[Columns, Schema]:
    """Return the columns of scikit-learn's booster, and the schema of our copy."""
    schema = plain_schema(theirs)
    our_codes = {}
    if theirs._preprocessor is not None:
        encoder = theirs._preprocessor.named_transformers_["encoder"]
        category_columns = np.flatnonzero(theirs.is_categorical_).tolist()
        for k, (j, values) in enumerate(zip(category_columns, encoder.categories_, strict=True)):
            known = list(values[: encoder._missing_indices.get(k)])
            schema.categories[j] = sorted_categories(known)
            codes = category_codes(known, schema.categories[j], schema.column(j))
            our_codes[j] = np.nan_to_num(codes, nan=NO_CODE).astype(int)  # None is a category there
    return _columns(schema.n_features, our_codes), schema
