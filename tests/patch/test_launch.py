"""`python -m fastml` runs a program as `python` does, but for the classes that it gets."""

import os
import re
import signal
import subprocess
import sys
import textwrap

import pytest

# The exit status after Ctrl-C. On Windows it is STATUS_CONTROL_C_EXIT.
INTERRUPTED = 0xC000013A if os.name == "nt" else -signal.SIGINT
REPORT = """
    import atexit, sys, __main__
    print(sys.argv, sys.path[0], __name__, __file__, __package__, __spec__ and __spec__.name)
    print(sorted(globals()), type(__loader__), type(__builtins__), vars(__main__) is globals())
    atexit.register(lambda: print(sys.modules["__main__"] is __main__))
"""


def write(path, code):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(code), "utf-8")


def python(folder, *arguments, **environment):
    command, variables = [sys.executable, *arguments], os.environ | environment
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        ([], ["tool/run.py"]),
        ([], ["tool"]),
        ([], ["-m", "tool.run"]),
        (["-P"], ["tool/run.py"]),
    ],
    ids=["script", "folder", "module", "safe path"],
)
def test_the_program_sees_what_python_would_show_it(flags, program, tmp_path):
    for name in ("run", "__main__"):
        write(tmp_path / "tool" / f"{name}.py", REPORT)
    arguments = [*program, "--", "--profile", "-m", "compare", "--help"]
    expected = python(tmp_path, *flags, *arguments)
    assert expected[0] == 0
    assert python(tmp_path, *flags, "-m", "fastml", *arguments) == expected


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("raise SystemExit(3)", 3),
        ("import sys; sys.exit('no data')", 1),
        ("def f():\n  try: 1 / 0\n  except Exception as e: raise ValueError from e\nf()", 1),
        ("import sys; sys.excepthook = lambda *e: print(e[2].tb_lineno, e[2].tb_next); f", 1),
        ("def (", 1),
        ("raise KeyboardInterrupt", INTERRUPTED),
    ],
    ids=["status", "message", "chain", "hook", "syntax", "interrupt"],
)
def test_it_ends_as_under_python(code, status, tmp_path):
    write(tmp_path / "run.py", code)
    expected = python(tmp_path, "run.py")
    assert expected[0] == status
    assert python(tmp_path, "-m", "fastml", "run.py") == expected


def test_an_installed_program_is_the_users_and_its_errors_are_its_own(tmp_path):
    site = tmp_path / "site-packages"
    site.mkdir()
    write(site / "library.py", "from sklearn.svm import SVC")
    write(site / "tool" / "models.py", "from sklearn.svm import SVC")
    code = """
        import library, sklearn, tool.models
        print(tool.models.SVC.__module__, library.SVC.__module__)
        sklearn.svm.Nothing
    """
    write(site / "tool" / "__main__.py", code)
    status, output, errors = python(site, "-m", "fastml", "-m", "tool")
    assert (status, output.split()) == (1, ["fastml.svm._svc", "sklearn.svm._classes"])
    assert re.findall(r'File "(.*)"', errors) == [str(site / "tool" / "__main__.py")]


def test_the_patch_loads_no_library(tmp_path):
    write(tmp_path / "run.py", "import sys; print({'numpy', 'joblib'} & sys.modules.keys())")
    status, output, errors = python(tmp_path, "-m", "fastml", "--profile", "run.py")
    assert (status, output) == (0, "set()\n")
    assert errors.strip() == "No estimator was called in this process."


def test_workers_follow_the_patch(tmp_path):
    """A stand-in for scikit-learn spares each of the processes seconds of importing."""
    write(tmp_path / "sklearn" / "__init__.py", "")
    write(tmp_path / "sklearn" / "svm.py", "class SVC: pass")
    code = """
        import sklearn.svm
        KIND = type(sklearn.svm).__name__
        def kind(): return KIND
    """
    write(tmp_path / "helper.py", code)
    code = """
        import multiprocessing, fastml, helper

        def in_joblib():
            import joblib
            return joblib.Parallel(2)([joblib.delayed(helper.kind)()])[0]

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply(helper.kind), in_joblib())
            fastml.unpatch_sklearn()
            print(in_joblib())
            fastml.patch_sklearn()
            print(in_joblib())
    """
    write(tmp_path / "run.py", code)
    _, output, errors = python(tmp_path, "-m", "fastml", "run.py")
    assert output.split() == ["SwappingModule"] * 2 + ["module", "SwappingModule"], errors


@pytest.mark.full
def test_a_search_in_workers_with_a_profile(tmp_path):
    code = """
        import joblib
        from sklearn import datasets, model_selection, naive_bayes

        def library():
            return naive_bayes.GaussianNB.__module__.partition(".")[0]

        print(*joblib.Parallel(2)([joblib.delayed(library)()]))
        grid = {"var_smoothing": [1e-9, 1e-3]}
        search = model_selection.GridSearchCV(naive_bayes.GaussianNB(), grid, n_jobs=2)
        print(search.fit(*datasets.load_iris(return_X_y=True)).best_score_ > 0.9)
    """
    write(tmp_path / "run.py", code)
    _, output, errors = python(tmp_path, "-m", "fastml", "--profile", "run.py")
    assert output.split() == ["fastml", "True"], errors
    assert re.search(r"GridSearchCV.fit +fastml +1 ", errors)
    assert re.search(r"GaussianNB.fit +fastml +11 ", errors)  # ten folds' fits, and the refit
