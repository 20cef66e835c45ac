"""The contract of sequence, graph and image models, which take no table of independent rows."""

import _thread
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from fastml_kernels.chain import pieces
from fastml_kernels.runtime import threads
from tests.contract.test_containers import DENSE
from tests.contract.test_state import through_plain_data
from tests.estimators import assert_same
from tests.processes import CAN_FORK, ROOT, in_fork, interrupted
from tests.public_api import documented
from tests.structured import STRUCTURED


def for_each(wanted=lambda case: True):
    cases = [case for case in STRUCTURED if wanted(case)]
    return pytest.mark.parametrize("case", cases, ids=[case.name for case in cases])


learners = for_each(lambda case: hasattr(case.estimator, "fit"))


@for_each()
def test_clone_and_pickle(case):
    expected = case.answers(model := case.fitted())
    assert_same(case.answers(pickle.loads(pickle.dumps(model))), expected)
    assert_same(case.answers(case._replace(estimator=clone(model)).fitted()), expected)


@for_each()
def test_every_parameter_has_a_rule(case):
    for name in case.estimator.get_params():
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            case.answers(case.fitted(**{name: object()}))


@for_each()
def test_attributes_are_documented_and_there_is_a_benchmark(case):
    fitted = {name for name in vars(case.fitted()) if re.fullmatch(r"[^_].*_", name)}
    assert fitted <= documented(type(case.estimator), "Attributes")
    module = type(case.estimator).__module__.split(".")[1]
    assert f".{case.name}" in (ROOT / "asv_bench" / "benchmarks" / f"{module}.py").read_text(
        "utf-8"
    )


@learners
def test_rebuilt_from_declared_state(case):
    model, rebuilt = case.fitted(), clone(case.estimator)
    with pytest.raises(NotFittedError):
        case.answers(rebuilt)
    rebuilt._import_state({k: through_plain_data(v) for k, v in model._export_state().items()})
    assert_same(case.answers(rebuilt), case.answers(model))


@learners
def test_damaged_state_is_refused(case):
    def ask(state):
        (model := clone(case.estimator))._import_state(state)
        case.answers(model)

    state = case.fitted()._export_state()
    for name in (name for name, value in state.items() if isinstance(value, np.ndarray)):
        with pytest.raises(ValueError, match=r"damaged|shape"):
            ask({**state, name: np.stack([state[name]] * 7)})


@learners
def test_a_failed_fit_leaves_the_model_whole(case):
    expected = case.answers(model := case.fitted())
    value, message = case.refused
    with pytest.raises(ValueError, match=message):
        case.fit(model, np.where(case.sample() > 3, value, 0))
    assert_same(case.answers(model), expected)


@learners
@pytest.mark.parametrize(
    "container",
    ["fortran", "backwards", "big-endian", "unaligned", "read-only", "uint8", "float16"],
)
def test_containers(case, container):
    given = DENSE[container](case.sample())
    found = case.answers(case.fit(clone(case.estimator), given), given)
    assert_same(found, case.answers(case.fitted()))


@learners
def test_the_same_bits_on_any_threads(case, monkeypatch):
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    monkeypatch.setattr(pieces, "PIECE_VALUES", 4096)

    def job(n_jobs):
        return case.answers(
            case.fit(clone(case.estimator).set_params(n_jobs=n_jobs), case.sample(12_000))
        )

    expected = job(1)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(job, [2, 5, None]):
            assert_same(found, expected)
        if CAN_FORK:
            assert_same(in_fork(lambda: job(2)), expected)


@learners
def test_ctrl_c_stops_long_work(case):
    model, X = case.fitted(n_jobs=2).set_params(**case.slow_settings), case.sample(400_000)
    threading.Timer(0.5, _thread.interrupt_main).start()
    with interrupted(model):
        case.fit(model, X)


@learners
@pytest.mark.parametrize("verbose", [0, 1])
def test_progress_bar(case, verbose, capsys):
    case.fitted(verbose=verbose)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "100%" in printed.err if verbose else printed.err == ""
