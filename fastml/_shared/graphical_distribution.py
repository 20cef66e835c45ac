"""The labelled result of a query to a Bayesian network or a Markov random field."""

import itertools
from collections.abc import Iterable
from typing import Any

# The printed table has at most so many rows of states.
MAX_ROWS_SHOWN = 60


class Distribution(dict[Any, float]):
    """A dict of probabilities by state, which prints as a table under the variables' names.

    A joint distribution is keyed by tuples, with a state for each of `variables`.
    """

    def __init__(
        self, items: Iterable[tuple[Any, float]], variables: list[Any], is_joint: bool
    ) -> None:
        super().__init__(items)
        self.variables = variables
        self._is_joint = is_joint

    def __repr__(self) -> str:
        rows = [[*map(str, self.variables), "probability"]]
        for key, probability in itertools.islice(self.items(), MAX_ROWS_SHOWN):
            states = key if self._is_joint else [key]
            rows.append([*map(str, states), f"{probability:.4g}"])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if len(self) > MAX_ROWS_SHOWN:
            lines.append(f"... and {len(self) - MAX_ROWS_SHOWN:,} more")
        return "\n".join(lines)
