import pytest

from fastml_kernels.runtime import targets
from fastml_kernels.runtime.targets import ARM, TARGETS, X86, find_target
from tests.processes import run_python

V3 = TARGETS["x86-64-v3"].features


def pretend(monkeypatch, architecture, features):
    flags = ",".join([*(f"+{name}" for name in features), "-avx512bw"])
    monkeypatch.setattr(targets, "ARCHITECTURE", architecture)
    monkeypatch.setattr(targets, "get_host_cpu_features", lambda: flags)


@pytest.mark.parametrize(
    ("architecture", "features", "best"),
    [
        (X86, V3, "x86-64-v3"),
        (X86, V3 | {"avx512f", "avx512cd"}, "x86-64-v3"),  # a Xeon Phi
        (X86, V3 - {"fma"}, "x86-64-v2"),
        (ARM, (), "armv8"),
    ],
)
def test_a_level_needs_all_of_its_instructions(monkeypatch, architecture, features, best):
    pretend(monkeypatch, architecture, features)
    assert next(name for name, target in TARGETS.items() if target.runs_here()) == best


def test_names(monkeypatch):
    pretend(monkeypatch, X86, V3)
    assert find_target(" X86_64-V4 ").name == "x86-64-v4"
    with pytest.raises(ValueError, match=r"No target is named 'avx2'.*x86-64-v3"):
        find_target("avx2")
    pretend(monkeypatch, ARM, ())
    with pytest.raises(ValueError, match="needs such a CPU"):
        find_target("x86-64-v3")


def test_the_variable_sets_the_vector_width():
    code = "from fastml_kernels.runtime.simd import VECTOR_BYTES; print(VECTOR_BYTES)"
    assert run_python(code, FASTML_TARGET="generic") == "16"
