"""The pages show the published record, and a record is of one machine. Nothing here is timed."""

import subprocess
import sys

import pytest

from asv_bench.race import __main__ as runner
from asv_bench.race import publish, report
from asv_bench.race.jobs import MAIN
from asv_bench.race.record import Machine, Record, Result

MACHINE = Machine("Abacus", 2, {"numba": "1"})


@pytest.fixture
def published():
    return Record.read(publish.PUBLISHED)


def test_the_pages_are_what_the_record_generates(published):
    assert not publish.lacking(published)
    for path, text in publish.pages(published).items():
        assert path.read_text("utf-8") == text, "run `make speed-page`"


def test_the_chart_shows_the_record(published):
    chart = publish.CHART.read_text("utf-8")
    for name in MAIN:
        assert f">{name}<" in chart
        for lead in filter(None, report.leads(name, published.results[name])):
            assert f">{lead.figure}<" in chart, "run `make speed-page`"


def test_a_race_that_lacks_a_job_or_a_peer_is_not_published(published):
    del published.results["svc"], published.results["kmeans"].seconds["faiss"]
    with pytest.raises(ValueError, match=r"lacks: faiss on kmeans, svc\."):
        publish.publish(published)


@pytest.mark.parametrize(
    ("peers", "cells"),
    [
        ({"scikit-learn": 20, "intelex": 6}, "scikit-learn 10.0× (10) | intelex 3.0× (3)"),
        ({"scikit-learn": 19.999, "intelex": 30}, "**9.99×** (10) | scikit-learn 10.0× (3)"),
        ({"intelex": 1}, "2.00 |  | intelex **0.50×** (3)"),
        ({}, "2.00 |  |  |"),
    ],
)
def test_leads_and_misses(peers, cells):
    seconds = {"fastml": 2, **peers}
    result = Result.today("abc", seconds, dict.fromkeys(seconds, 1))
    assert cells in report.jobs_table(["svc"], {"svc": result})


def test_the_page_says_whether_its_rows_are_from_one_race():
    results = {name: Result("abc", "2026-01-02", {}, {}) for name in ("svc", "svr")}
    assert "one race at commit abc, on 2026-01-02" in report.provenance(Record(MACHINE, results))
    results["svr"] = Result("def", "2026-01-01", {}, {})
    assert "2 commits, from 2026-01-01 to 2026-01-02" in report.provenance(Record(MACHINE, results))


@pytest.fixture
def race(tmp_path, monkeypatch):
    """Return a function that runs the command, and lists the jobs that ran."""

    def run(*jobs, commit="abc", machine=MACHINE, faults=()):
        entered = []

        def enter(name, contestant):
            if name in faults:
                raise faults[name]
            entered.append(name)
            return {"seconds": 1, "quality": 1}

        monkeypatch.setattr(runner, "enter", enter)
        monkeypatch.setattr(runner, "current_commit", lambda: commit)
        monkeypatch.setattr(Machine, "here", lambda: machine)
        monkeypatch.setattr(sys, "argv", ["race", *jobs, f"--record={tmp_path / 'record.json'}"])
        runner.main()
        return list(dict.fromkeys(entered))

    monkeypatch.setitem(runner.GROUPS, "three", ["svc", "svr", "pca"])
    monkeypatch.setattr(runner, "prepare_environment", lambda: None)  # the other tests share it
    return run


def test_a_race_resumes_on_the_same_code(race):
    with pytest.raises(KeyboardInterrupt):
        race("three", faults={"svr": KeyboardInterrupt()})
    assert race("three") == ["svr", "pca"]
    assert race("three") == []
    assert race("svr") == ["svr"]
    assert race("three", commit="def") == ["svc", "svr", "pca"]


def test_a_job_that_fails_does_not_stop_the_others(race, capsys):
    with pytest.raises(SystemExit, match="1"):
        race("three", faults={"svc": subprocess.CalledProcessError(1, "")})
    assert "failed: svc" in capsys.readouterr().err
    assert race("three") == ["svc"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cpu": "Slide rule"}, "CPU: Abacus, not Slide rule"),
        ({"cores": 4}, "cores: 2, not 4"),
        ({"versions": {"numba": "2", "shap": "1"}}, "numba: 1, not 2; shap: none, not 1"),
    ],
)
def test_a_record_takes_only_one_machine(race, change, message, capsys):
    race("svc")
    with pytest.raises(SystemExit, match="2"):
        race("svr", machine=MACHINE._replace(**change))
    assert message in capsys.readouterr().err
