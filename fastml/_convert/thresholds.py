"""The thresholds of CART trees in the two libraries.

Ours send x left if x ≤ t. scikit-learn's send it left if float32(x) ≤ t, so all the numbers that
round to one float32 go the same way. We can express any such rule exactly. scikit-learn's tree with
our thresholds is our tree on float32(X), and the fit has measured whether that is the same tree:
see `tree/thresholds.py` and `tree/rounding.py`.
"""

from typing import Any

import numpy as np

from fastml._convert.conversion import refuse
from fastml._convert.converter import TreeRows, tree_rows
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.tree.rounding import inexact_splits, rounded

# The midpoint of two float32 of one exponent has 25 significant bits, and of others some more.
# Above `MAX_SMALL`, more bits are likelier to come from halves and quarters of large numbers.
MIDPOINT_BITS, SMALL_MIDPOINT_BITS, MAX_SMALL = 25, 33, 2.0**16
# From here on, float32 lacks some whole numbers.
MAX_WHOLE = 2.0**24


def our_thresholds(thresholds: Floats) -> Floats:
    """Return for each t the greatest float64 x for which float32(x) ≤ t."""
    nearest = rounded(thresholds).astype(np.float32)
    with np.errstate(over="ignore", under="ignore"):
        below = np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)
        above = np.nextafter(below, np.float32(np.inf))
    middle = below.astype(float) / 2 + above.astype(float) / 2
    # The middle itself rounds to whichever of the two is even.
    return np.where(rounded(middle) == below, middle, np.nextafter(middle, -np.inf))


def _unproven_features(member: Any) -> Ints:
    """Return the features of the inexact thresholds, but for midpoints of float32 values."""
    features, thresholds = inexact_splits(member._get_tree(), np.zeros(member.n_features_in_, bool))
    sizes = np.abs(thresholds)
    n_bits = np.where(sizes < MAX_SMALL, SMALL_MIDPOINT_BITS, MIDPOINT_BITS)
    significands = np.ldexp(np.frexp(thresholds)[0], n_bits)
    return features[(significands != np.round(significands)) | (sizes >= MAX_WHOLE)]


def check_resolution(ours: Any, member: Any, columns: Ints) -> None:
    """Refuse a model if one of its trees, which reads these columns, needs more than float32."""
    if tree_rows() is TreeRows.UNROUNDED:
        return
    reason = "scikit-learn's trees round X to float32"
    if not hasattr(member, "_too_fine_features"):
        if len(features := _unproven_features(member)):
            refuse(
                ours,
                f"{reason}, and a model file of format 1 does not say whether that changes the "
                f"splits of {ours._schema.column(columns[features[0]])}",
                "Fit it again, or use fastml.to_onnx.",
            )
    elif features := member._too_fine_features:
        refuse(
            ours,
            f"it splits {ours._schema.column(columns[features[0]])} among values that are very "
            f"near for their size, and {reason}",
            "Subtract the column's offset, or fit with X as float32, which converts exactly. "
            "Histogram boosting and fastml.to_onnx keep float64.",
        )
    elif (features := member._chance_features) and tree_rows() is TreeRows.FLOAT64:
        refuse(
            ours,
            f"{reason}, which takes a rare training row across a split of "
            f"{ours._schema.column(columns[features[0]])}",
            "Pass round_to_float32=True for the model that rounds X first, or fit with X as "
            "float32. fastml.to_onnx and fastml.inspection.shap_values keep float64.",
        )
