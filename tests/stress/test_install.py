"""A read-only install, whose first two users compile at the same moment."""

import os
import shutil

import pytest

from tests.processes import ROOT, printed_by, start_python

FIT = """
    import os, numpy as np, fastml
    from numba.core import event
    assert fastml.__file__.startswith(os.getcwd())
    X = np.random.default_rng(0).normal(size=(60, 3))
    with event.install_recorder("numba:compile") as compiled:
        model = fastml.naive_bayes.GaussianNB().fit(X, X[:, 0] > 0)
        print(model.predict_proba(X).tobytes().hex(), bool(compiled.buffer))
"""


@pytest.mark.full
@pytest.mark.skipif(os.name == "nt", reason="HOME does not move the cache on Windows.")
def test_two_processes_compile_into_the_users_cache(tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    for package in (ROOT / "fastml", ROOT / "kernels" / "fastml_kernels"):
        shutil.copytree(package, site / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    # Root may write in any folder, but nobody can write beneath a file.
    for module in list(site.rglob("*.py")):
        module.with_name("__pycache__").touch()
    before = sorted(site.rglob("*"))

    def start():
        settings = {"NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": None, "PYTHONPATH": site}
        return start_python(FIT, site, HOME=home, **settings)

    first, second = (printed_by(process).split() for process in [start(), start()])
    assert first[0] == second[0]
    assert "True" in (first[1], second[1])
    assert printed_by(start()).split() == [first[0], "False"]
    assert sorted(site.rglob("*")) == before
    assert {file.suffix for file in home.rglob("*") if file.is_file()} == {".kernel"}
