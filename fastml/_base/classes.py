"""A classifier's training labels, with their sample and class weights."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml._base.checks import check_labels, check_sample_weight
from fastml._base.encoding import indices_of
from fastml._base.state import Distinct
from fastml._base.text import is_text_series, read_text
from fastml_kernels.data.distributed import DistributedArray, class_totals, or_ones, per_row
from fastml_kernels.data.labels import Labels
from fastml_kernels.runtime.arrays import Floats, Ints

CLASS_WEIGHT = params.DICT | params.one_of("balanced") | params.NONE
CLASSES = Distinct("biufUSTOmM", "classes")


def encode_labels(
    y: Any, n_rows: int, owner: str, takes_any_pair: bool = False
) -> tuple[np.ndarray, Ints]:
    """Return the sorted classes, and each row's code. The last argument is `check_labels`'s."""
    if isinstance(y, DistributedArray):

        def encoded(part: np.ndarray) -> tuple[np.ndarray, Ints]:
            return encode_labels(part, len(part), owner, takes_any_pair)

        known = encoded(np.concatenate(y.each(lambda part: encoded(part)[0])))[0]

        def coded(part: np.ndarray) -> Ints:
            present, indices = encoded(part)
            return indices_among(known, present)[indices]

        return known, per_row(coded, y)
    if hasattr(y, "iloc") and is_text_series(y) and y.dtype != object and 0 < len(y) == n_rows:
        texts, codes = read_text(y)
        known, indices = encode_labels(texts, len(texts), owner)
        return known, indices[codes]
    classes, codes = check_labels(y, n_rows, owner, takes_any_pair=takes_any_pair)
    if len(classes) > 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {codes.shape} instead.")
    return classes[0], codes[:, 0]


def weights_of_classes(class_weight: Any, classes: np.ndarray, totals: Floats) -> Floats:
    """Return each class's weight. "balanced" evens out the `totals` that are not zero."""
    if class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    given, labels = class_weight or {}, items_of(classes)
    weights, keys = {key_of(name): given[name] for name in given}, list(map(key_of, labels))
    # A weight for a class that some fold lacks is harmless, but not a misspelt one.
    unweighted = [label for label in labels if key_of(label) not in weights]
    unknown_keys = weights.keys() - set(keys)
    if unknown_keys and unweighted:
        unknown = [name for name in given if key_of(name) in unknown_keys]
        raise ValueError(
            f"The classes, {unweighted}, are not in class_weight, "
            f"which names {sorted(unknown, key=repr)} instead."
        )
    rules = {f"class_weight[{name!r}]": params.real(0) for name in given}
    params.check_params("the classifier", rules, dict(zip(rules, given.values(), strict=True)))
    return np.array([weights.get(key, 1) for key in keys], np.float64)


def require_two(classes: np.ndarray, detail: str = "") -> None:
    """Raise ValueError unless there is more than one class."""
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got {len(classes)} class{detail}."
        )


def weighted_labels(
    owner: Any, y: Any, n_rows: int, sample_weight: Any = None, balance_weights: bool = False
) -> tuple[np.ndarray, Labels]:
    """Return the classes that have any weight, and the labels. The others' rows get no weight.

    "balanced" counts each class's rows or, with `balance_weights`, sums their sample weights.
    """
    classes, codes = encode_labels(y, n_rows, type(owner).__name__)
    require_two(classes)
    weights = check_sample_weight(sample_weight, n_rows)
    n_classes = len(classes)
    totals = class_totals(codes, weights, n_classes)
    counts = totals
    if weights is not None and not balance_weights:
        counts = class_totals(codes, None, n_classes) * (totals > 0)
    by_class = weights_of_classes(getattr(owner, "class_weight", None), classes, counts)
    weights = or_ones(weights, codes)
    present = (totals > 0) & (by_class > 0)
    if not present.all():
        require_two(classes[present], " with any weight")
        weights = per_row(lambda part, given: given * present[part], codes, weights)
        codes = per_row(lambda part: np.maximum(0, present.cumsum() - 1)[part], codes)
    return classes[present], Labels(codes, weights, by_class[present])


def sorted_classes(classes: Any) -> np.ndarray:
    """Return the classes that are announced to `partial_fit`."""
    found = encode_labels(classes, len(classes), "partial_fit")[0]
    require_two(found)
    return found


def announced_classes(owner: Any, classes: Any) -> np.ndarray:
    """Return all the classes for `partial_fit`, which must be given them on its first call."""
    known = vars(owner).get("classes_")
    if classes is None and known is None:
        raise ValueError("classes must be passed on the first call to partial_fit.")
    found = known if classes is None else encode_labels(classes, len(classes), "partial_fit")[0]
    if known is not None and not np.array_equal(found, known):
        raise ValueError(
            f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}"
        )
    return np.asarray(found)


def indices_among(classes: np.ndarray, present: np.ndarray) -> Ints:
    """Return the index of each label that is present among the known classes."""
    indices = indices_of(present, classes)
    if unknown := present[indices < 0].tolist():
        raise ValueError(f"y has the labels {unknown}, which are not among {classes.tolist()}.")
    return indices


def batch_labels(owner: Any, y: Any, n_rows: int, sample_weight: Any) -> Labels:
    """Return the labels of a batch, coded by the owner's classes."""
    present, codes = encode_labels(y, n_rows, type(owner).__name__)
    indices = indices_among(owner.classes_, present)
    weights = check_sample_weight(sample_weight, n_rows)
    return Labels(
        indices[codes],
        np.ones(n_rows) if weights is None else weights,
        weights_of_classes(owner.class_weight, owner.classes_, np.ones(len(owner.classes_))),
    )
