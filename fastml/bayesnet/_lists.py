"""Parting a list in a BIF file into its names.

pgmpy and bnlearn quote nothing, so a name may hold spaces, brackets and commas, as `(0.5, 1.2]`
does. The parser takes the first reading that agrees with what the file declares.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Token(NamedTuple):
    """A word, a mark, or quoted text, and where it lies in the file."""

    kind: str
    text: str
    start: int
    end: int

    def is_mark(self, marks: str) -> bool:
        """Return whether it is one of these marks."""
        return self.kind == "mark" and self.text in marks


class _Separators(NamedTuple):
    """What parts two names."""

    in_brackets: bool  # whether anything does between brackets
    tight_commas: bool  # commas with no space after them, as in 1,000
    spaces: bool


_READINGS = [
    _Separators(in_brackets, tight_commas, spaces)
    for spaces in (False, True)
    for tight_commas in (True, False)
    for in_brackets in (False, True)
]


def joined(tokens: Sequence[Token]) -> Token:
    """Return some tokens as one name, with one space wherever they lie apart."""
    parts = [tokens[0].text]
    for before, token in itertools.pairwise(tokens):
        parts += [" "] * (token.start > before.end) + [token.text]
    return Token("word", "".join(parts), tokens[0].start, tokens[-1].end)


def _groups(tokens: Sequence[Token], by: _Separators) -> list[list[Token]]:
    groups: list[list[Token]] = [[]]
    depth = 0
    for i, token in enumerate(tokens):
        may_part = by.in_brackets or depth == 0
        is_tight = i + 1 < len(tokens) and tokens[i + 1].start == token.end
        if may_part and token.is_mark(",") and (by.tight_commas or not is_tight):
            groups.append([])
            continue
        if may_part and by.spaces and groups[-1]:
            before = groups[-1][-1]
            if token.start > before.end or "quoted" in (token.kind, before.kind):
                groups.append([])
        groups[-1].append(token)
        if token.is_mark("(["):
            depth += 1
        elif token.is_mark(")]"):
            depth = max(0, depth - 1)
    return groups


def readings(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Yield the lists of names that the tokens may be, likeliest first."""
    for separators in _READINGS:
        if all(groups := _groups(tokens, separators)):
            yield [joined(group) for group in groups]
