import re
import runpy

import pytest
from matplotlib import pyplot

from tests.processes import ROOT

EXAMPLES = sorted(file for file in (ROOT / "examples").glob("*.py") if file.stem != "demo")


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_reports_and_draws(file, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    runpy.run_path(str(file))
    pyplot.close("all")
    assert capsys.readouterr().out
    assert pyplot.imread(f"{file.stem}.png").std() > 0
    assert f"examples/{file.name}" in (ROOT / "README.md").read_text("utf-8")


@pytest.mark.full
def test_the_demo_finds_the_vowels(capsys):
    runpy.run_path(str(ROOT / "examples" / "demo.py"), run_name="__main__")
    states = re.search(r"'([ a-z]+)' and '([ a-z]+)'", capsys.readouterr().out).groups()
    vowels, others = sorted(map(set, states), key=lambda letters: "a" not in letters)
    assert vowels >= set("aeiou")
    assert others >= set("bcdlmnprst")
