"""Helpers that are compiled only as far as linking needs.

Numba optimises every function and makes machine code of it, and does so again within each caller.
A helper runs only within a kernel, so this work is left to the kernel: that halves compiling.

This file leans on Numba's private API. Every kernel with a helper tests it.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """LLVM code that is never loaded, and so has no address and no environment."""

    _is_closed = False

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._is_closed else self._codegen

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = self._is_closed = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class LinkOnly(compiler.Compiler):
    """The `pipeline_class` of helpers."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
