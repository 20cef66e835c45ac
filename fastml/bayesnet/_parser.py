"""The grammar of BIF. Keywords have any case, and lists are parted by commas or else by spaces.

    network NAME { property ...; }
    variable NAME { type discrete [ COUNT ] { STATES }; property ...; }
    probability ( CHILD | PARENTS ) { ( STATES ) NUMBERS; default NUMBERS; table NUMBERS; }

In a `table` the child varies slowest, and the last parent fastest.
"""

import graphlib
import math
import re
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastml.bayesnet._checks import check_size, wrong_line
from fastml.bayesnet._lists import Token, joined, readings
from fastml_kernels.runtime.arrays import Floats

MOST_ENTRIES = 2**24
_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\r\n]*|/\*.*?\*/)
    |(?P<unclosed>/\*)
    |"(?P<quoted>[^"\r\n]*)"
    |(?P<mark>[{}()\[\],;|"])
    |(?P<word>(?:[^\s{}()\[\],;|"/]|/(?![/*]))+)""",
    re.VERBOSE | re.DOTALL,
)
_PROPERTY = re.compile(r'(?:"[^"\r\n]*"|[^;])*+;')
# A state may hold ")". The one that ends a line's states is the last before its numbers.
_AFTER_STATES = re.compile(r"(?!\s*,)(?://[^\r\n]*|/\*.*?\*/|[^;)])*+(?!\))", re.DOTALL)


class _Line(NamedTuple):
    """A statement of a probability block. Its `head` is a keyword, or a list of states."""

    start: int
    head: str | list[Token]
    numbers: list[float]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._end, self.next = text, 0, Token("", "", 0, 0)
        self.states: dict[str, dict[str, int]] = {}
        self.declared: dict[str, int] = {}
        self.blocks: dict[str, tuple[list[Token], list[_Line]]] = {}
        self._advance()

    def fail(self, place: int, problem: str) -> NoReturn:
        line = len(re.findall(r"\r\n?|\n", self._text[:place])) + 1
        raise ValueError(f"BIF line {line}: {problem}")

    def _advance(self) -> Token:
        last = self.next
        while (found := _TOKEN.match(self._text, self._end)) and found.lastgroup == "skip":
            self._end = found.end()
        if found is None or found.lastgroup is None:
            self.next = Token("end", "", len(self._text.rstrip()), len(self._text))
            return last
        if found.lastgroup == "unclosed":
            self.fail(found.start(), "a comment is never closed.")
        self.next = Token(found.lastgroup, found[found.lastgroup], *found.span())
        self._end = found.end()
        return last

    def _is(self, *texts: str) -> bool:
        return self.next.kind != "quoted" and self.next.text.lower() in texts

    def _unexpected(self, wanted: str) -> NoReturn:
        found = "the end of the file" if self.next.kind == "end" else repr(self.next.text[:40])
        self.fail(self.next.start, f"expected {wanted}, but found {found}.")

    def _take(self, *texts: str) -> str:
        if not self._is(*texts):
            self._unexpected(" or ".join(map(repr, texts)))
        return self._advance().text.lower()

    def _name(self, wanted: str = "a name") -> Token:
        if self.next.kind not in ("word", "quoted"):
            self._unexpected(wanted)
        return self._advance()

    def _list(self, closing: str) -> list[Token]:
        """Return the tokens before a brace or the end, of which there must be some."""
        tokens = []
        while not (self._is("{", "}") or self.next.kind == "end"):
            tokens.append(self._advance())
        if not tokens:
            self._unexpected("a name")
        self._take(closing)
        return tokens

    def _states(self, name: str, count: Token) -> dict[str, int]:
        n = int(count.text) if count.text.isdecimal() and len(count.text) < 10 else 0
        lists = []
        for tokens in readings(self._list("}")):
            lists.append(states := [token.text for token in tokens])
            if n == len(states) == len(set(states)):
                return {state: code for code, state in enumerate(states)}
        self.fail(
            count.start,
            f"{name!r} needs {count.text} distinct states: {lists[0] if lists else []}. "
            "A state that holds a comma may need double quotes.",
        )

    def _family(self) -> list[Token]:
        self._take("(")
        *tokens, last = self._list("{")
        commas = [token._replace(text=",") if token.is_mark("|") else token for token in tokens]
        family: list[Token] = []
        # If no reading has only declared names, they come later. Then the last one holds.
        for family in readings(commas):
            if all(name.text in self.states for name in family):
                break
        if not (family and last.is_mark(")")):
            self.fail(last.start, "expected ( CHILD | PARENTS ) before '{'.")
        return family

    def _given_states(self) -> list[Token]:
        tokens = []
        while not (self._is(")") and _AFTER_STATES.match(self._text, self._end)):
            if self._is("{", "}") or self.next.kind == "end":
                self._unexpected("')' and then numbers")
            tokens.append(self._advance())
        self._advance()
        return tokens

    def _numbers(self) -> list[float]:
        numbers: list[float] = []
        while not self._is(";"):
            if numbers and self._is(","):
                self._advance()
                continue
            try:
                numbers.append(float(self.next.text))
            except ValueError:
                self._unexpected("a number or ';'")
            self._advance()
        self._advance()
        return numbers

    def _has_statement(self) -> bool:
        """Skip properties, and leave the block if it ends."""
        while self._is("property", ";"):
            if self._is("property"):
                if (found := _PROPERTY.match(self._text, self._end)) is None:
                    self.fail(self.next.start, "a property does not end with ';'.")
                self._end = found.end()
            self._advance()
        return not (self._is("}") and self._advance())

    def _variable(self) -> None:
        name = joined(self._list("{"))
        if name.text in self.states:
            self.fail(name.start, f"{name.text!r} is declared twice.")
        while self._has_statement():
            for text in ("}",) if name.text in self.states else ("type", "discrete", "["):
                self._take(text)
            count = self._name("the number of states")
            self._take("]")
            self._take("{")
            self.states[name.text] = self._states(name.text, count)
        if name.text not in self.states:
            self.fail(name.start, f"{name.text!r} has no type.")
        self.declared[name.text] = name.start

    def _probability(self) -> None:
        family, lines = self._family(), []
        if family[0].text in self.blocks:
            self.fail(family[0].start, f"{family[0].text!r} has a second table.")
        while self._has_statement():
            start, keyword = self.next.start, self._take("(", "table", "default")
            head = self._given_states() if keyword == "(" else keyword
            lines.append(_Line(start, head, self._numbers()))
        self.blocks[family[0].text] = family, lines

    def read(self) -> None:
        """Read all the blocks."""
        while self.next.kind != "end":
            keyword = self._take("network", "variable", "probability")
            if keyword == "network":
                if self._is("{"):
                    self._advance()
                else:
                    self._list("{")
                if self._has_statement():
                    self._unexpected("'property' or '}'")
            else:
                self._variable() if keyword == "variable" else self._probability()

    def _place(self, line: _Line, parents: list[str]) -> tuple[int, ...]:
        assert isinstance(line.head, list)
        unknown = []
        for states in readings(line.head):
            if len(states) == len(parents):
                pairs = list(zip(parents, states, strict=True))
                wrong = [(p, state) for p, state in pairs if state.text not in self.states[p]]
                if not wrong:
                    return tuple(self.states[p][state.text] for p, state in pairs)
                unknown += wrong
        if not unknown:
            self.fail(line.start, f"expected a state for each of {parents}.")
        parent, state = unknown[0]
        self.fail(state.start, f"{parent!r} has no state {state.text!r}.")

    def table(self, family: list[Token], lines: list[_Line]) -> Floats:
        """Return a block's table, with the child's axis last."""
        child, *parents = names = [token.text for token in family]
        for token in family:
            if token.text not in self.states or names.count(token.text) > 1:
                self.fail(token.start, f"{token.text!r} is not declared, or is named twice.")
        shape = [len(self.states[name]) for name in (*parents, child)]
        try:
            check_size(child, shape, MOST_ENTRIES)
        except ValueError as error:
            self.fail(family[0].start, str(error))
        table, origins = np.zeros(shape), np.full(shape[:-1], -1)
        for line in sorted(lines, key=lambda line: line.head == "default"):
            count = math.prod(shape) if line.head == "table" else shape[-1]
            if len(line.numbers) != count:
                self.fail(line.start, f"{child!r} needs {count} numbers, not {len(line.numbers)}.")
            place: Any = ... if line.head == "table" else None
            place = origins < 0 if line.head == "default" else place or self._place(line, parents)
            if (origins[place] >= 0).any():
                self.fail(line.start, f"some probabilities of {child!r} are given twice.")
            numbers = np.reshape(line.numbers, (shape[-1], -1)).T
            table[place] = numbers.reshape(shape if line.head == "table" else -1)
            origins[place] = line.start
        if (place := wrong_line(table)) is not None:
            given = {
                name: list(self.states[name])[s] for name, s in zip(parents, place, strict=True)
            }
            what = f"the probabilities of {child!r}{f' given {given}' if given else ''}"
            if origins[place] < 0:
                self.fail(family[0].start, f"{what} are missing.")
            numbers = table[place].tolist()
            self.fail(origins[place], f"{what} must not be negative and must sum to 1: {numbers}.")
        return table


def parse(text: str) -> tuple[dict[str, Floats], list[tuple[str, str]], dict[str, list[str]]]:
    """Return the tables, the edges and the states, or raise ValueError with a line number."""
    (parser := _Parser(text)).read()
    tables = {name: parser.table(*block) for name, block in parser.blocks.items()}
    for name, start in parser.declared.items():
        if name not in tables:
            parser.fail(start, f"{name!r} has no table.")
    if not tables:
        parser.fail(parser.next.start, "there are no variables.")
    parents = {name: [token.text for token in parser.blocks[name][0][1:]] for name in parser.states}
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(repr, error.args[1]))
        parser.fail(
            parser.blocks[error.args[1][0]][0][0].start, f"the edges form a cycle: {cycle}."
        )
    edges = [(parent, child) for child, own in parents.items() for parent in own]
    states = {name: list(own) for name, own in parser.states.items()}
    return {name: tables[name] for name in parents}, edges, states
