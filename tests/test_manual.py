"""The manual's links lead somewhere, the files that it names exist, and its code runs."""

import importlib
import re
import runpy
import textwrap

import pytest

from fastml_kernels import registry
from tests.processes import ROOT

PAGES = {
    page: page.read_text("utf-8") for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
KERNELS = ROOT / "kernels" / "fastml_kernels"
for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def code_of(page):
    blocks = re.findall(r"^ *```python\n(.*?)^ *```", PAGES[page], re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for block in blocks]


@for_each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@for_each_page
def test_a_table_has_as_many_cells_in_each_row(page):
    for table in re.findall(r"(?:^\|.*\n)+", PAGES[page], re.MULTILINE):
        widths = {row: len(re.findall(r"(?<!\\)\|", row)) for row in table.splitlines()}
        assert [row for row in widths if widths[row] != widths[table.splitlines()[0]]] == []


@for_each_page
def test_named_files_exist(page):
    for path in re.findall(r"`(\w+/[\w/]+\.(?:py|txt))`", PAGES[page]):
        assert (ROOT / path).exists() or (KERNELS / path).exists()


def test_the_readme_leads_to_every_page():
    pages = {page.relative_to(ROOT).as_posix() for page in PAGES} - {"README.md"}
    assert pages <= set(re.findall(r"\]\((.*?)\)", PAGES[ROOT / "README.md"]))


def test_the_sites_sidebar_leads_to_every_page():
    listed = (ROOT / "docs" / "site" / "sidebar.md").read_text("utf-8").splitlines()
    pages = {page.relative_to(ROOT).with_suffix("").as_posix() for page in PAGES}
    assert pages - set(listed) == {"README"}


def test_methods_name_their_references_and_entries():
    rows = [line.split("|")[1:-1] for line in PAGES[ROOT / "docs" / "methods.md"].splitlines()]
    for *_, references, entries in (row for row in rows if len(row) == 5):
        assert registry.select(re.findall(r"`(.*?)`", entries))
        for family, name in re.findall(r"`(\w+)\.(\w+)`", references):
            assert hasattr(importlib.import_module(f"fastml_kernels.reference.{family}"), name)


def test_the_textbooks_loops_are_where_the_architecture_says():
    page = PAGES[ROOT / "docs" / "architecture.md"]
    loops = re.findall(r"`(\w+)` in `((\w+)/[\w/]+\.py)` \| `(\w+)`", page)
    assert len(loops) == 7
    for compiled, file, package, plain in loops:
        assert f"\ndef {compiled}(" in (KERNELS / file).read_text("utf-8")
        assert f"\ndef {plain}(" in (KERNELS / "reference" / f"{package}.py").read_text("utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.full] * (page.stem != "README"))
        for page in PAGES
        if code_of(page)
    ],
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, code in enumerate(code_of(page)):
        (program := tmp_path / f"block_{number}.py").write_text(code, "utf-8")
        runpy.run_path(str(program))
