"""A recursive-descent parser for the Bayesian Interchange Format (BIF).

    network NAME { property ...; }
    variable NAME { type discrete [ COUNT ] { STATES }; property ...; }
    probability ( CHILD | PARENTS ) { ( STATES ) NUMBERS; default NUMBERS; table NUMBERS; }

Keywords may have any case, and lists are separated by commas or else by spaces. In a `table` the
child varies slowest, and the last parent fastest.
"""

import graphlib
import math
import re
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastml.bayesnet._bif_lists import Token, candidate_splits, join_tokens
from fastml.bayesnet._checks import check_table_size, first_invalid_configuration
from fastml_kernels.runtime.arrays import Floats

# `BayesianNetwork`'s default. A short file with a `default` statement could ask for any size.
MAX_TABLE_SIZE = 2**24
_TOKEN = re.compile(
    r"""(?P<skip>\s+|//[^\r\n]*|/\*.*?\*/)
    |(?P<unclosed>/\*)
    |"(?P<quoted>[^"\r\n]*)"
    |(?P<punctuation>[{}()\[\],;|"])
    |(?P<word>(?:[^\s{}()\[\],;|"/]|/(?![/*]))+)""",
    re.VERBOSE | re.DOTALL,
)
_PROPERTY = re.compile(r'(?:"[^"\r\n]*"|[^;])*+;')
# A state may hold ")". The one that ends a statement's states is the last before its numbers.
_AFTER_STATES = re.compile(r"(?!\s*,)(?://[^\r\n]*|/\*.*?\*/|[^;)])*+(?!\))", re.DOTALL)


class _Statement(NamedTuple):
    """A statement of a probability block."""

    position: int  # in the text
    keyword: str  # "table", "default", or "(" before the states of the parents
    parent_states: list[Token]
    numbers: list[float]


class _ProbabilityBlock(NamedTuple):
    """A variable's conditional probability table, as the file gives it."""

    child: Token
    parents: list[Token]
    statements: list[_Statement]


class ParsedNetwork(NamedTuple):
    """The arguments of `BayesianNetwork.from_tables`."""

    tables: dict[str, Floats]
    edges: list[tuple[str, str]]
    states: dict[str, list[str]]


class _Parser:
    """Reads the blocks with one token of lookahead, and then builds the tables from them."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._scan_position = 0  # just after the lookahead
        self._lookahead = Token(kind="", text="", start=0, end=0)
        self._state_codes: dict[str, dict[str, int]] = {}
        self._declaration_positions: dict[str, int] = {}
        self._blocks: dict[str, _ProbabilityBlock] = {}
        self._advance()

    def _fail(self, position: int, problem: str) -> NoReturn:
        line = len(re.findall(r"\r\n?|\n", self._text[:position])) + 1
        raise ValueError(f"BIF line {line}: {problem}")

    def _advance(self) -> Token:
        """Return the lookahead, and scan the next token in its place."""
        consumed = self._lookahead
        match = _TOKEN.match(self._text, self._scan_position)
        while match and match.lastgroup == "skip":
            self._scan_position = match.end()
            match = _TOKEN.match(self._text, self._scan_position)
        if match is None or match.lastgroup is None:
            start = len(self._text.rstrip())
            self._lookahead = Token(kind="end", text="", start=start, end=len(self._text))
            return consumed
        kind = match.lastgroup
        if kind == "unclosed":
            self._fail(match.start(), "a comment is never closed.")
        self._lookahead = Token(kind=kind, text=match[kind], start=match.start(), end=match.end())
        self._scan_position = match.end()
        return consumed

    def _at(self, *texts: str) -> bool:
        """Return whether the lookahead is one of these keywords or punctuation characters."""
        return self._lookahead.kind != "quoted" and self._lookahead.text.lower() in texts

    def _at_end(self) -> bool:
        return self._lookahead.kind == "end"

    def _unexpected(self, expected: str) -> NoReturn:
        found = "the end of the file" if self._at_end() else repr(self._lookahead.text[:40])
        self._fail(self._lookahead.start, f"expected {expected}, but found {found}.")

    def _expect(self, *texts: str) -> str:
        """Consume one of these keywords or punctuation characters, and return which it was."""
        if not self._at(*texts):
            self._unexpected(" or ".join(map(repr, texts)))
        return self._advance().text.lower()

    def _tokens_until(self, brace: str) -> list[Token]:
        """Return the tokens before a brace, of which there must be some, and consume the brace."""
        tokens = []
        while not (self._at("{", "}") or self._at_end()):
            tokens.append(self._advance())
        if not tokens:
            self._unexpected("a name")
        self._expect(brace)
        return tokens

    def _has_next_statement(self) -> bool:
        """Skip properties, and return whether a statement follows. If not, consume the '}'."""
        while self._at("property", ";"):
            if self._at("property"):
                match = _PROPERTY.match(self._text, self._scan_position)
                if match is None:
                    self._fail(self._lookahead.start, "a property does not end with ';'.")
                self._scan_position = match.end()
            self._advance()
        if self._at("}"):
            self._advance()
            return False
        return True

    def _parse_network_block(self) -> None:
        if self._at("{"):
            self._advance()
        else:
            self._tokens_until("{")
        if self._has_next_statement():
            self._unexpected("'property' or '}'")

    def _parse_type(self, name: str) -> dict[str, int]:
        """Parse `type discrete [ COUNT ] { STATES }`, and return each state's code."""
        for text in ("type", "discrete", "["):
            self._expect(text)
        if self._lookahead.kind not in ("word", "quoted"):
            self._unexpected("the number of states")
        count = self._advance()
        self._expect("]")
        self._expect("{")
        cardinality = int(count.text) if count.text.isdecimal() and len(count.text) < 10 else 0
        rejected = []
        for tokens in candidate_splits(self._tokens_until("}")):
            states = [token.text for token in tokens]
            if cardinality == len(states) == len(set(states)):
                return {state: code for code, state in enumerate(states)}
            rejected.append(states)
        self._fail(
            count.start,
            f"{name!r} needs {count.text} distinct states: {rejected[0] if rejected else []}. "
            "A state that holds a comma may need double quotes.",
        )

    def _parse_variable_block(self) -> None:
        name = join_tokens(self._tokens_until("{"))
        if name.text in self._state_codes:
            self._fail(name.start, f"{name.text!r} is declared twice.")
        if not self._has_next_statement():
            self._fail(name.start, f"{name.text!r} has no type.")
        self._state_codes[name.text] = self._parse_type(name.text)
        if self._has_next_statement():
            self._unexpected("'}'")
        self._declaration_positions[name.text] = name.start

    def _parse_family(self) -> list[Token]:
        """Parse `( CHILD | PARENTS ) {`, and return the child followed by its parents."""
        self._expect("(")
        *tokens, closing = self._tokens_until("{")
        tokens = [t._replace(text=",") if t.is_punctuation("|") else t for t in tokens]
        family: list[Token] = []
        # If no candidate has only declared names, they are declared later: the last one is used.
        for family in candidate_splits(tokens):
            if all(name.text in self._state_codes for name in family):
                break
        if not (family and closing.is_punctuation(")")):
            self._fail(closing.start, "expected ( CHILD | PARENTS ) before '{'.")
        return family

    def _parse_parent_states(self) -> list[Token]:
        """Return the tokens before the ')' that ends a statement's states, and consume that."""
        tokens = []
        while not (self._at(")") and _AFTER_STATES.match(self._text, self._scan_position)):
            if self._at("{", "}") or self._at_end():
                self._unexpected("')' and then numbers")
            tokens.append(self._advance())
        self._advance()
        return tokens

    def _parse_numbers(self) -> list[float]:
        numbers: list[float] = []
        while not self._at(";"):
            if not (numbers and self._at(",")):
                try:
                    numbers.append(float(self._lookahead.text))
                except ValueError:
                    self._unexpected("a number or ';'")
            self._advance()
        self._advance()
        return numbers

    def _parse_probability_block(self) -> None:
        child, *parents = self._parse_family()
        if child.text in self._blocks:
            self._fail(child.start, f"{child.text!r} has a second table.")
        statements = []
        while self._has_next_statement():
            position = self._lookahead.start
            keyword = self._expect("(", "table", "default")
            parent_states = self._parse_parent_states() if keyword == "(" else []
            numbers = self._parse_numbers()
            statements.append(
                _Statement(
                    position=position, keyword=keyword, parent_states=parent_states, numbers=numbers
                )
            )
        self._blocks[child.text] = _ProbabilityBlock(child, parents, statements)

    def _configuration_of(self, statement: _Statement, parents: list[str]) -> tuple[int, ...]:
        """Return the codes of the parents' states that a statement gives."""
        unknown = []
        for states in candidate_splits(statement.parent_states):
            if len(states) != len(parents):
                continue
            pairs = list(zip(parents, states, strict=True))
            invalid = [(p, state) for p, state in pairs if state.text not in self._state_codes[p]]
            if not invalid:
                return tuple(self._state_codes[p][state.text] for p, state in pairs)
            unknown += invalid
        if not unknown:
            self._fail(statement.position, f"expected a state for each of {parents}.")
        parent, state = unknown[0]
        self._fail(state.start, f"{parent!r} has no state {state.text!r}.")

    def _table_shape(self, block: _ProbabilityBlock) -> list[int]:
        names = [token.text for token in (*block.parents, block.child)]
        for token in (block.child, *block.parents):
            if token.text not in self._state_codes or names.count(token.text) > 1:
                self._fail(token.start, f"{token.text!r} is not declared, or is named twice.")
        shape = [len(self._state_codes[name]) for name in names]
        try:
            check_table_size(block.child.text, shape, MAX_TABLE_SIZE)
        except ValueError as error:
            self._fail(block.child.start, str(error))
        return shape

    def _build_table(self, block: _ProbabilityBlock) -> Floats:
        """Return a block's conditional probability table, with the child's axis last."""
        child = block.child.text
        parents = [token.text for token in block.parents]
        shape = self._table_shape(block)
        table = np.zeros(shape)
        # For each configuration of the parents, the position of its statement, or −1.
        positions = np.full(shape[:-1], -1)
        for statement in sorted(block.statements, key=lambda s: s.keyword == "default"):
            n_needed = math.prod(shape) if statement.keyword == "table" else shape[-1]
            if len(statement.numbers) != n_needed:
                problem = f"{child!r} needs {n_needed} numbers, not {len(statement.numbers)}."
                self._fail(statement.position, problem)
            numbers = np.array(statement.numbers)
            configurations: Any
            if statement.keyword == "table":
                configurations = ...
                numbers = numbers.reshape(shape[-1], -1).T.reshape(shape)
            elif statement.keyword == "default":
                configurations = positions < 0
            else:
                configurations = self._configuration_of(statement, parents)
            if (positions[configurations] >= 0).any():
                self._fail(statement.position, f"some probabilities of {child!r} are given twice.")
            table[configurations] = numbers
            positions[configurations] = statement.position

        invalid = first_invalid_configuration(table)
        if invalid is not None:
            codes = zip(parents, invalid, strict=True)
            given = {name: list(self._state_codes[name])[code] for name, code in codes}
            subject = f"the probabilities of {child!r}" + (f" given {given}" if given else "")
            if positions[invalid] < 0:
                self._fail(block.child.start, f"{subject} are missing.")
            problem = f"must not be negative and must sum to 1: {table[invalid].tolist()}."
            self._fail(positions[invalid], f"{subject} {problem}")
        return table

    def parse(self) -> ParsedNetwork:
        """Read the whole text, and check that it describes a network."""
        while not self._at_end():
            keyword = self._expect("network", "variable", "probability")
            if keyword == "network":
                self._parse_network_block()
            elif keyword == "variable":
                self._parse_variable_block()
            else:
                self._parse_probability_block()
        tables = {name: self._build_table(block) for name, block in self._blocks.items()}
        for name, position in self._declaration_positions.items():
            if name not in tables:
                self._fail(position, f"{name!r} has no table.")
        if not tables:
            self._fail(self._lookahead.start, "there are no variables.")
        names = list(self._state_codes)
        parents = {name: [token.text for token in self._blocks[name].parents] for name in names}
        try:
            graphlib.TopologicalSorter(parents).prepare()
        except graphlib.CycleError as error:
            _, cycle = error.args
            path = " -> ".join(map(repr, cycle))
            self._fail(self._blocks[cycle[0]].child.start, f"the edges form a cycle: {path}.")
        return ParsedNetwork(
            tables={name: tables[name] for name in names},
            edges=[(parent, child) for child in names for parent in parents[child]],
            states={name: list(self._state_codes[name]) for name in names},
        )


def parse_bif(text: str) -> ParsedNetwork:
    """Parse the text of a BIF file, or raise ValueError with a line number."""
    return _Parser(text).parse()
