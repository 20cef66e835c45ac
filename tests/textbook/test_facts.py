"""No committed example or data set lies unused."""

import re

from tests.processes import ROOT
from tests.textbook.facts import DATASETS, EXAMPLES


def test_every_example_is_opened_by_a_test():
    opened = set()
    for file in (ROOT / "tests").rglob("test_*.py"):
        source = file.read_text(encoding="utf-8")
        opened.update(re.findall(r'Example\("(\w+)"\)', source))
        if "Example(name)" in source:
            for names in re.findall(
                r'parametrize\("name", \[(.*?)\]|hidden_chain\((".*?")', source
            ):
                opened.update(re.findall(r"\w+", " ".join(names)))
    assert EXAMPLES.keys() - opened == set()


def test_every_data_set_serves_an_example():
    used = {example.get("dataset") for example in EXAMPLES.values()}
    assert DATASETS.keys() - used - {data.get("columns_of") for data in DATASETS.values()} == set()
