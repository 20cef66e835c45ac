from typing import NamedTuple

from fastml_kernels.runtime.compilation import kernel, strategy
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
