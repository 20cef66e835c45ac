import json
import multiprocessing

import numpy as np
import pytest

import fastml
from fastml._cli import main
from fastml_kernels import registry
from tests.processes import ROOT, run_python, start_python


def test_table(capsys):
    assert main(["compare", "simd", "Votes", "--size", "50"]) == 0
    lines = capsys.readouterr().out.splitlines()
    names = [line.split()[0] for line in lines[:-1]]
    assert names == ["kernel", "votes", "simd.exp", "simd.exp2", "simd.log"]
    assert lines[-1] == "4 of 4 agree."


def test_each_line_is_printed_before_the_next_kernel_runs(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    first, second = registry.select(["simd"])[:2]
    monkeypatch.setattr(registry, "ENTRIES", [first, second._replace(driver=interrupt)])
    with pytest.raises(SystemExit, match="130"):
        main(["compare", "--size", "50"])
    assert capsys.readouterr().out.splitlines()[-1].startswith(first.name)


def test_every_listed_kernel_can_be_named():
    for entry in registry.ENTRIES:
        assert entry.name in [found.name for found in registry.select([entry.name])]


def test_json(capsys):
    assert main(["compare", "simd.exp", "--json", "--size", "1", "--dtype", "float32"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["name"], row["agrees"]) == ("simd.exp", True)
    assert 0 < row["error"] < 3e-7
    assert row["speedup"] == row["reference_seconds"] / row["kernel_seconds"]


@pytest.mark.parametrize(
    ("driver", "error"), [(np.expm1, pytest.approx(0.05, 0.1)), (np.sum, None)]
)
def test_disagreement_fails(driver, error, monkeypatch, capsys):
    (entry,) = registry.select(["simd.exp"])
    monkeypatch.setattr(registry, "ENTRIES", [entry._replace(driver=driver)])
    assert main(["compare", "--size", "50"]) == 1
    assert "DISAGREES" in capsys.readouterr().out
    assert main(["compare", "--size", "50", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)[0]["error"] == error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "sim"], "No kernel is named 'sim'. Names begin with: adaboost, loss"),
        (["warmup", "nothing"], "No kernel is named"),
        (["warmup", "votes", "--target", "avx2"], "No target is named 'avx2'"),
        (["compare", "--size", "0"], "'size'"),
        (["compare", "--size", str(10**12)], "GiB"),
        (["compare", "--dtype", "int8"], "'dtype'"),
        ([], "usage"),
        (["compar"], "'compar' is neither a file nor a command"),
        (["-m"], "expected one argument"),
        (["--profile"], "usage"),
        (["--profile", "warmup"], "for a program, not for warmup"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


def test_warmup_compiles_for_another_target_in_other_processes(tmp_path):
    code = """
        import fastml
        from fastml_kernels.registry import compile_entries
        {call}
    """
    warm = code.format(call='fastml.warmup("votes", "max_abs", target="generic", n_jobs=2)')
    run_python(warm, NUMBA_CACHE_DIR=tmp_path)
    compiled = set(tmp_path.rglob("*.kernel"))
    use = code.format(call='compile_entries(["votes", "max_abs"])')
    run_python(use, NUMBA_CACHE_DIR=tmp_path, FASTML_TARGET="generic")
    assert set(tmp_path.rglob("*.kernel")) == compiled != set()


def test_a_daemon_is_told_how_to_warm_up_for_another_target(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    monkeypatch.setattr("fastml._warmup.TARGET", None)
    with pytest.raises(ValueError, match="FASTML_TARGET=generic"):
        fastml.warmup("votes", target="generic")


@pytest.mark.full
def test_no_worker_outlives_a_warmup_that_is_killed(tmp_path):
    code = """
        import os
        from fastml import _warmup
        from fastml_kernels.runtime.targets import TARGET

        _warmup._compile_in_processes([[]], TARGET, 1, advance=lambda _: os._exit(0))
    """
    process = start_python(code, NUMBA_CACHE_DIR=tmp_path)
    process.communicate(timeout=100)  # a worker would keep its output open
    assert process.returncode == 0


def test_runs_as_a_module():
    code = """
        import runpy, sys
        sys.argv[1:] = ["--version"]
        runpy.run_module("fastml", run_name="__main__")
    """
    assert run_python(code) == fastml.__version__


@pytest.mark.full
@pytest.mark.timeout(2400)
def test_nothing_compiles_after_warmup(tmp_path):
    warm = """
        import gc, fastml
        from fastml_kernels.runtime.compilation import Kernel
        from tests import estimators
        fastml.warmup()
        fastml.warmup(n_jobs=1)  # loads them here
        print([k for k in gc.get_objects() if isinstance(k, Kernel) and not k.overloads])
    """
    assert run_python(warm, ROOT, NUMBA_CACHE_DIR=tmp_path) == "[]", "kernels without an entry"
    compiled = set(tmp_path.rglob("*.kernel"))
    folders = ["contract", *{name for name in fastml.__all__ if (ROOT / "tests" / name).is_dir()}]
    use = f"""
        import sys, pytest
        sys.exit(pytest.main(["-qx", "-m", "", *("tests/" + name for name in {folders})]))
    """
    run_python(use, ROOT, NUMBA_CACHE_DIR=tmp_path)
    assert set(tmp_path.rglob("*.kernel")) == compiled
