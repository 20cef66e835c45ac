import pickle
from typing import NamedTuple

import numba

from fastml_kernels.runtime.compilation import _off_main_thread, inline, kernel, strategy
from fastml_kernels.runtime.thread_limits import default_threads, thread_limit
from tests.processes import run_python, start_python


@strategy
class Doubler(NamedTuple):
    number: int

    def twice(self):
        return 2 * self.number


class Plain(NamedTuple):
    twice: int


def test_a_method_does_not_hide_another_tuples_field():
    assert kernel(lambda a, b: a.twice() + b.twice)(Doubler(3), Plain(10)) == 16


def test_a_kernel_that_only_a_kernel_calls_gets_no_machine_code_of_its_own():
    inner = kernel(lambda x: 2 * x)
    assert kernel(lambda x: inner(x) + 1)(3) == 7
    assert not inner.signatures


def test_a_helper_that_two_others_share_is_linked():
    shared = inline(lambda x: x + 1)
    first = inline(lambda x: 2 * shared(x))
    second = inline(lambda x: first(x) + shared(x))
    assert kernel(lambda x: shared(x) + first(x) + second(x))(1) == 12


def test_a_users_own_numba_code_compiles_between_kernels():
    """Both use Numba's `min`, and the user's needs the runtime that kernels do without."""

    def first(a, b):
        return min(a, b) + 1

    def second(a, b):
        return min(a, b) + 2

    assert kernel(first)(3, 2) == 3
    assert numba.njit(first)(3, 2) == 3
    assert kernel(second)(3, 2) == 4
    assert numba.njit(lambda a, b: len([min(a, b)]))(3, 2) == 1


def test_a_users_named_tuples_are_passed_as_numba_passes_them():
    """Otherwise the user's code could not call functions from their own Numba cache."""
    assert kernel(lambda plain: plain.twice)(Plain(1)) == 1
    model = numba.core.datamodel.default_manager.lookup(numba.typeof(Plain(1)))
    assert type(model) is numba.core.datamodel.models.UniTupleModel


def test_a_kernel_is_unpickled_where_it_does_not_exist():
    double = kernel(lambda x: 2 * x)
    pickled = pickle.dumps(double)
    double._memo.clear()  # where Numba finds the dispatchers of this process
    copy = pickle.loads(pickled)
    assert copy is not double
    assert copy(4) == 8


def test_the_compiler_obeys_the_callers_thread_limit():
    with thread_limit(1):
        assert _off_main_thread(default_threads) == 1


def test_ctrl_c_while_waiting_for_the_compiler_leaves_it_usable():
    code = """
        import _thread, threading
        from numba.core import event
        from numba.core.compiler_lock import global_compiler_lock
        from fastml_kernels.runtime.compilation import kernel

        class Watcher(event.Listener):
            def on_start(self, _):
                wanted.set()

            def on_end(self, _):
                pass

        def hold_the_compiler():
            with global_compiler_lock._lock:
                held.set()
                wanted.wait()
                _thread.interrupt_main()

        held, wanted, answers = threading.Event(), threading.Event(), []
        double = kernel(lambda x: 2 * x)
        threading.Thread(target=hold_the_compiler).start()
        held.wait()
        event.register("numba:compiler_lock", Watcher())
        try:
            double(1)
        except KeyboardInterrupt:
            other = threading.Thread(target=lambda: answers.append(double(1.5)), daemon=True)
            other.start()
            other.join(30)
        print(answers)
    """
    assert run_python(code) == "[3.0]"


def test_a_kernel_compiles_while_python_exits():
    code = """
        import atexit
        from fastml_kernels.runtime.compilation import kernel

        atexit.register(lambda: print(kernel(lambda x: 2 * x)(4)))
    """
    assert run_python(code) == "8"


def test_a_disabled_jit_is_named():
    process = start_python("from fastml.cluster import KMeans", NUMBA_DISABLE_JIT=1)
    assert "NUMBA_DISABLE_JIT" in process.communicate()[1].splitlines()[-1]
