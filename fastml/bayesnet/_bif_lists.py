"""Splitting a list in a BIF file into its names.

pgmpy and bnlearn quote nothing, so a name may hold spaces, brackets and commas, as `(0.5, 1.2]`
does. A list can then be split in several ways. The parser takes the first candidate that agrees
with what the file declares.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Token(NamedTuple):
    """A token of a BIF file, with its span of characters."""

    kind: str  # "word", "quoted", "punctuation" or "end"
    text: str
    start: int
    end: int

    def is_punctuation(self, characters: str) -> bool:
        """Return whether the token is one of these punctuation characters."""
        return self.kind == "punctuation" and self.text in characters


class _SplitRule(NamedTuple):
    """What separates two names, besides a comma that is followed by a space."""

    inside_brackets: bool  # whether separators count between brackets too
    unspaced_commas: bool  # commas with no space after them, as in 1,000
    spaces: bool


_SPLIT_RULES = [  # the likeliest comes first
    _SplitRule(inside_brackets, unspaced_commas, spaces)
    for spaces in (False, True)
    for unspaced_commas in (True, False)
    for inside_brackets in (False, True)
]


def join_tokens(tokens: Sequence[Token]) -> Token:
    """Return some tokens as one name, with a single space wherever they are not adjacent."""
    parts = [tokens[0].text]
    for previous, token in itertools.pairwise(tokens):
        if token.start > previous.end:
            parts.append(" ")
        parts.append(token.text)
    return Token(kind="word", text="".join(parts), start=tokens[0].start, end=tokens[-1].end)


def _split(tokens: Sequence[Token], rule: _SplitRule) -> list[list[Token]]:
    """Return the tokens of each name, under one rule."""
    groups: list[list[Token]] = [[]]
    bracket_depth = 0
    for i, token in enumerate(tokens):
        may_split = rule.inside_brackets or bracket_depth == 0
        is_unspaced = i + 1 < len(tokens) and tokens[i + 1].start == token.end
        if may_split and token.is_punctuation(",") and (rule.unspaced_commas or not is_unspaced):
            groups.append([])
            continue
        if may_split and rule.spaces and groups[-1]:
            previous = groups[-1][-1]
            if token.start > previous.end or "quoted" in (token.kind, previous.kind):
                groups.append([])
        groups[-1].append(token)
        if token.is_punctuation("(["):
            bracket_depth += 1
        elif token.is_punctuation(")]"):
            bracket_depth = max(0, bracket_depth - 1)
    return groups


def candidate_splits(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Yield each list of names that the tokens may stand for, the likeliest first."""
    for rule in _SPLIT_RULES:
        groups = _split(tokens, rule)
        if all(groups):
            yield [join_tokens(group) for group in groups]
