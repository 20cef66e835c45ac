"""The calls in `docs/textbook.md` give the values beside them, and its marks of errata are true."""

import re
from fractions import Fraction

import numpy as np
import pytest

from tests.processes import ROOT

PAGE = (ROOT / "docs" / "textbook.md").read_text("utf-8")
STEP = re.compile(
    r"^```py\n(?P<code>.*?)^```\n(?:\n```text\n(?P<printed>.*?)^```)?"
    r"|^\|[^|]*\| `(?P<call>[^`]*)` \|(?P<book>[^|]*)\|(?P<ours>[^|]*)\|$",
    re.MULTILINE | re.DOTALL,
)
MARK = re.compile(r"\*+\((rounding|erratum)\)\*+")


def chapters():
    """Yield the text of each chapter, after the parts above it that its reader must paste."""
    imports, *books = re.split(r"^## ", PAGE, flags=re.MULTILINE)
    for book in books:
        data, *parts = re.split(r"^### ", book, flags=re.MULTILINE)
        for part in parts:
            yield pytest.param(imports + data + part, id=part.partition("\n")[0])


def rows_of(value):
    if np.isscalar(value):
        return [[value]]
    return [list(value)] if all(map(np.isscalar, value)) else [list(row) for row in value]


def error(written, value):
    """Return how far a value is from what is written, in units of the last decimal place."""
    if not re.fullmatch(r"−?[\d./]+", written):
        return 0 if written == str(value) else np.inf
    unit = 10.0 ** -len(written.partition(".")[2]) if "." in written else 1e-6
    return abs(Fraction(written.replace("−", "-")) - float(value)) / unit


def largest_error(cell, value):
    written = [row.strip().split(", ") for row in cell.split(";")]
    return max(
        error(*pair)
        for rows in zip(written, rows_of(value), strict=True)
        for pair in zip(*rows, strict=True)
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("chapter", list(chapters()))
def test_chapter(chapter, capsys):
    names = {}
    for step in STEP.finditer(chapter):
        if step["code"]:
            exec(step["code"], names)
            assert capsys.readouterr().out.strip() == (step["printed"] or "").strip()
            continue
        value = eval(step["call"], names)
        assert largest_error(step["ours"], value) < 0.501, step["call"]
        if book := MARK.sub("", step["book"]).strip():
            distance = largest_error(book, value)
            if MARK.search(step["book"]):
                assert distance > 0.499, step["call"]
            else:
                assert distance < 0.501, step["call"]


def test_no_row_of_a_table_is_passed_over():
    rows = re.findall(r"^\|.*`.*\|$", PAGE, re.MULTILINE)
    assert rows == [step[0] for step in STEP.finditer(PAGE) if step["call"]]
