"""How many rows of each class a sampler gives."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml_kernels.runtime.arrays import Ints

STRATEGY = (
    params.one_of("auto", "all", "majority", "minority", "not majority", "not minority")
    | params.real(0, 1, "(]")
    | params.instance(Mapping, "a dict")
    | params.CALLABLE
)
DOC = """sampling_strategy : str, float, dict or callable, default="auto"
        Which classes to even out: "majority", "minority", "not majority", "not minority" or "all".
        "auto" is all that need it. For two classes, a float is the wanted ratio of the minority to
        the majority. A dict, or a function of y that returns one, gives each class's final
        count."""


def wanted_counts(strategy: Any, classes: np.ndarray, codes: Ints, grows: bool) -> dict[int, int]:
    """Return the final count of each class that is sampled, by its code."""
    counts, names = np.bincount(codes), items_of(classes)
    code_of = {key_of(name): code for code, name in enumerate(names)}
    least, most = int(counts.argmin()), int(counts.argmax())
    if callable(strategy) and not isinstance(strategy := strategy(classes[codes]), Mapping):
        raise ValueError(f"A sampling_strategy function must return a dict, not {strategy!r}.")
    if isinstance(strategy, str):
        if strategy == (futile := "majority" if grows else "minority"):
            raise ValueError(f"sampling_strategy={futile!r} would change nothing.")
        chosen = {"majority": {most}, "minority": {least}}.get(strategy, set(range(len(names))))
        spared = {"not majority": most, "not minority": least, "auto": most if grows else least}
        return dict.fromkeys(
            sorted(chosen - {spared.get(strategy)}), int(counts[most if grows else least])
        )
    if isinstance(strategy, Real):
        if len(names) != 2:
            raise ValueError("sampling_strategy can be a float only for two classes. Use a dict.")
        ratio = float(strategy)
        wanted = {least: int(counts[most] * ratio)} if grows else {most: int(counts[least] / ratio)}
    elif strangers := [name for name in strategy if key_of(name) not in code_of]:
        raise ValueError(
            f"sampling_strategy names {strangers}, which are not among the classes {names}."
        )
    else:
        wanted = dict(sorted((code_of[key_of(name)], n) for name, n in strategy.items()))
    for code, n in wanted.items():
        if not params.integer(0).accepts(n) or (n < counts[code] if grows else n > counts[code]):
            raise ValueError(
                f"sampling_strategy asks for {n} rows of class {names[code]!r}, which has "
                f"{counts[code]}. "
                f"This sampler can only {'add' if grows else 'remove'} whole rows."
            )
    return wanted


def kept_rows(
    codes: Ints, wanted: Mapping[int, int], replaces: bool, random: np.random.Generator
) -> Ints:
    """Return the rows that are left after under-sampling, class by class."""
    groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    return np.concatenate(
        [
            np.sort(random.choice(rows, wanted[c], replaces)) if c in wanted else rows
            for c, rows in enumerate(groups)
        ]
    )
