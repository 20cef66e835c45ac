"""Sampling strategies: how many samples of each class a sampler returns."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml_kernels.runtime.arrays import Ints

STRATEGY_RULE = (
    params.one_of("auto", "all", "majority", "minority", "not majority", "not minority")
    | params.real(0, 1, "(]")
    | params.instance(Mapping, "a dict")
    | params.CALLABLE
)
STRATEGY_DOC = """sampling_strategy : str, float, dict or callable, default="auto"
        Which classes to resample: "majority", "minority", "not majority", "not minority" or "all".
        "auto" is all that need it. For two classes, a float is the wanted ratio of the minority to
        the majority. A dict, or a function of y that returns one, gives each class's final
        count."""


def _balanced_counts(strategy: str, class_count: Ints, oversample: bool) -> dict[int, int]:
    """Return the targets of a named strategy: the size of the majority or of the minority class."""
    minority = int(class_count.argmin())
    majority = int(class_count.argmax())
    target_name, target_class = ("majority", majority) if oversample else ("minority", minority)
    if strategy == target_name:
        raise ValueError(f"sampling_strategy={target_name!r} would change nothing.")
    every_class = set(range(len(class_count)))
    resampled = {
        "auto": every_class - {target_class},
        "all": every_class,
        "majority": {majority},
        "minority": {minority},
        "not majority": every_class - {majority},
        "not minority": every_class - {minority},
    }[strategy]
    return dict.fromkeys(sorted(resampled), int(class_count[target_class]))


def _counts_for_ratio(ratio: float, class_count: Ints, oversample: bool) -> dict[int, int]:
    """Return the target that gives this ratio of the minority class to the majority class."""
    if len(class_count) != 2:
        raise ValueError("sampling_strategy can be a float only for two classes. Use a dict.")
    if oversample:
        return {int(class_count.argmin()): int(class_count.max() * ratio)}
    return {int(class_count.argmax()): int(class_count.min() / ratio)}


def target_counts(
    strategy: Any, classes: np.ndarray, labels: Ints, *, oversample: bool
) -> dict[int, int]:
    """Return the final count of each class that is resampled, by its index in `classes`."""
    class_count = np.bincount(labels)
    names = items_of(classes)
    if callable(strategy):
        strategy = strategy(classes[labels])
        if not isinstance(strategy, Mapping):
            raise ValueError(f"A sampling_strategy function must return a dict, not {strategy!r}.")
    if isinstance(strategy, str):
        return _balanced_counts(strategy, class_count, oversample)
    if isinstance(strategy, Real):
        targets = _counts_for_ratio(float(strategy), class_count, oversample)
    else:
        index_of = {key_of(name): c for c, name in enumerate(names)}
        if unknown := [name for name in strategy if key_of(name) not in index_of]:
            raise ValueError(
                f"sampling_strategy names {unknown}, which are not among the classes {names}."
            )
        targets = dict(sorted((index_of[key_of(name)], n) for name, n in strategy.items()))
    for c, n in targets.items():
        is_count = params.integer(0).accepts(n)
        if not is_count or (n < class_count[c] if oversample else n > class_count[c]):
            raise ValueError(
                f"sampling_strategy asks for {n} rows of class {names[c]!r}, which has "
                f"{class_count[c]}. "
                f"This sampler can only {'add' if oversample else 'remove'} whole rows."
            )
    return targets


def undersample(
    labels: Ints, targets: Mapping[int, int], replacement: bool, rng: np.random.Generator
) -> Ints:
    """Return the indices of the rows that random under-sampling keeps, class by class."""
    rows_by_class = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum()[:-1])
    for c, n in sorted(targets.items()):
        rows_by_class[c] = np.sort(rng.choice(rows_by_class[c], n, replacement))
    return np.concatenate(rows_by_class)
