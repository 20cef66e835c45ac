"""A small fitted model of every class. Run this file to add the golden files that are lacking."""

import warnings
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import fastml
from fastml._saving.migrations import VERSION
from tests.estimators import CASES, COMBINERS, SAMPLERS, Case, answers, sample
from tests.saving.projects import PROJECTS
from tests.structured import STRUCTURED

GOLDEN = Path(__file__).with_name("golden")
SCALERS = StandardScaler(), MinMaxScaler(), RobustScaler(), MaxAbsScaler()
PIPELINE = make_pipeline(*SCALERS, fastml.svm.LinearSVC())


def _on_rows(case):
    X, y = sample(case, 30, 3)
    if hasattr(case.estimator, "fit_resample"):
        return (
            lambda: case.new().fit(X[:-2], y[:-2]),
            lambda model, X: {"rows": clone(model).fit_resample(X[:-2], y[:-2])[0]},
            X,
        )
    return lambda: case.new().fit(X, y), answers, X


def _structured(case):
    small = {"hidden_layer_sizes": 4} if "Conv" in case.name else {}
    return lambda: case.fitted(**small), case.answers, case.sample(20)


# By name: a function that fits it, one that asks it about some rows, and those rows.
MODELS = {
    case.name: _on_rows(case)
    for case in CASES + [Case(m, None) for m in [*COMBINERS, *SAMPLERS, PIPELINE]]
}
MODELS |= {case.name: _structured(case) for case in STRUCTURED}
MODELS |= PROJECTS


def _add_golden_records():
    """Write the classes that no such file has to one more: each table, model and its answers."""
    from tests.saving.recorded import CONVERTED, DOCUMENTED

    files = sorted(GOLDEN.glob(f"records-{VERSION}-*.fastml"))
    known = {type(model) for file in files for _, model, _ in fastml.load(file).steps}
    if cases := [case for case in DOCUMENTED + CONVERTED if type(case.model) not in known]:
        rows = [[case.table, model := case.fitted(), case.answers(model)] for case in cases]
        fastml.save(Pipeline(rows), GOLDEN / f"records-{VERSION}-{len(files) + 1}.fastml")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (folder := GOLDEN / str(VERSION)).mkdir(parents=True, exist_ok=True)
    for name, (fit, ask, X) in MODELS.items():
        if not (path := folder / f"{name}.fastml").exists():
            fastml.save(model := fit(), path)
            np.savez_compressed(path.with_suffix(".npz"), X=X, **ask(model, X))
    _add_golden_records()
