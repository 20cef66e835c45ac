"""The cache, tried for real in new processes."""

import ast
import importlib.util
import os
import pickle
import shutil
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from fastml_kernels.runtime.cache import ROOT, STAND_IN, source_digests
from fastml_kernels.runtime.targets import TARGETS
from tests.processes import printed_by, run_python, start_python

CALL = """
    from fastml_kernels.caller.use import value
    print(value(10), "loaded" if value.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    """Return a copy of the runtime, with a family whose kernel calls another family's helper."""
    copy = tmp_path / "fastml_kernels"
    shutil.copytree(ROOT / "runtime", copy / "runtime", ignore=shutil.ignore_patterns("*.kernel"))
    header = "from fastml_kernels.runtime.compilation import inline, kernel\n"
    for name, source in {
        "__init__.py": "",
        "callee/step.py": header + "@inline\ndef step(x): return x + 1",
        "caller/use.py": header + "from fastml_kernels.callee.step import step\n"
        "@kernel\ndef value(x): return step(x)",
        "callee/bystander.py": "",
    }.items():
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).write_text(source)
    return copy


def start(package, **environment):
    settings = {"NUMBA_CACHE_DIR": None, "NUMBA_BOUNDSCHECK": None, "PYTHONDONTWRITEBYTECODE": 1}
    settings["FASTML_TARGET"] = None
    return start_python(CALL, package.parent, **settings | environment)


def call(package, **environment):
    return printed_by(start(package, **environment))


def test_the_cache_follows_callees_and_settings(package):
    together = [start(package), start(package)]
    assert [printed_by(process).split()[0] for process in together] == ["11", "11"]
    (package / "callee/bystander.py").write_text("changed = True")
    assert call(package) == "11 loaded"
    callee = package / "callee/step.py"
    callee.write_text(callee.read_text().replace("+ 1", "+ 2"))
    assert call(package) == "12 compiled"
    assert len(list(package.rglob("*.kernel"))) == 1
    assert call(package, NUMBA_BOUNDSCHECK=1) == "12 compiled"


def test_the_cache_serves_any_cpu_of_its_instruction_set(package):
    assert call(package, NUMBA_CPU_NAME="generic") == "11 compiled"
    assert call(package) == "11 loaded"


@pytest.mark.skipif(not TARGETS["x86-64-v3"].runs_here(), reason="only AVX2 stands in for Arm")
def test_code_for_another_architecture_is_saved_beside_what_runs_here(package):
    assert call(package, FASTML_TARGET="armv8") == "11 compiled"
    machines = {}
    for file in package.rglob("*.kernel"):
        (object_file,) = pickle.loads(file.read_bytes().partition(b"\n")[2])[1]
        machines[file.name.startswith(STAND_IN)] = object_file
    if sys.platform == "linux":
        elf_machine = {is_stand_in: code[18] for is_stand_in, code in machines.items()}
        assert elf_machine == {True: 62, False: 183}  # x86-64, and AArch64
    assert machines[True] != machines[False]


def test_installations_that_share_a_folder_keep_their_kernels(package, tmp_path):
    other, shared = tmp_path / "other" / package.name, {"NUMBA_CACHE_DIR": tmp_path / "cache"}
    shutil.copytree(package, other)
    callee = other / "callee/step.py"
    callee.write_text(callee.read_text().replace("+ 1", "+ 2"))
    assert [call(package, **shared), call(other, **shared)] == ["11 compiled", "12 compiled"]
    for file in (tmp_path / "cache").rglob("*.kernel"):
        os.utime(file, (0, 0))
    assert call(package, **shared) == "11 loaded"
    callee.write_text(callee.read_text().replace("+ 2", "+ 3"))
    assert call(other, **shared) == "13 compiled"
    assert call(package, **shared) == "11 loaded"
    assert len(list((tmp_path / "cache").rglob("*.kernel"))) == 2  # the long unused one went


@pytest.mark.full
def test_a_damaged_file_is_replaced(package):
    call(package)
    (file,) = package.rglob("*.kernel")
    file.write_bytes(file.read_bytes()[:-99])
    assert [call(package), call(package)] == ["11 compiled", "11 loaded"]


def test_with_nowhere_to_write_kernels_still_run(tmp_path):
    (tmp_path / "file").touch()
    code = """
        import fastml, pytest
        with pytest.warns(RuntimeWarning, match="No cache folder is writable"):
            fastml.warmup("votes")
        print(fastml.compare("votes", size=9)[0].agrees)
    """
    assert run_python(code, NUMBA_CACHE_DIR=tmp_path / "file" / "cache") == "True"


def test_a_module_depends_on_all_that_it_imports_and_no_more():
    """Python's own record of an import, in a new process, is the judge."""
    code = """
        import sys, fastml_kernels.cluster.kmeans.lloyd, fastml_kernels.tree.grower
        import fastml_kernels.runtime.compiler.functions  # as a first compile does
        print(*(name for name in sys.modules if name.startswith("fastml_kernels")))
    """
    files = [Path(importlib.util.find_spec(name).origin) for name in run_python(code).split()]
    loaded = {sha256(file.read_bytes()).digest(): file for file in files}
    found = source_digests("fastml_kernels.cluster.kmeans.lloyd")
    found |= source_digests("fastml_kernels.tree.grower")
    assert found - loaded.keys() == {b""}  # of the imported names that are not modules
    for digest in loaded.keys() - found:  # a package that is only a docstring
        assert len(ast.parse(loaded[digest].read_bytes()).body) == 1


def test_a_new_process_loads_two_reductions_and_a_metric_with_a_table():
    code = """
        import numpy as np
        from fastml_kernels.distance import metrics, tiles
        from fastml_kernels.distance.pairwise import pairwise
        from fastml_kernels.distance.tile_index import TileIndex
        metric, X = metrics.minkowski(1, 2, np.array({table})), np.array([[1.0, 0], [0, 1]])
        origin = np.zeros((1, 2))
        print(pairwise(metric, origin, X), TileIndex(metric, X).nearest(origin, 1).rows)
        print(len(tiles.sweep_strips.stats.cache_hits), len(tiles.sweep_strips.stats.cache_misses))
    """
    assert run_python(code.format(table=[2, 3])).startswith("[[2. 3.]] [[0]]")
    assert run_python(code.format(table=[5, 4])).splitlines() == ["[[5. 4.]] [[1]]", "2 0"]
