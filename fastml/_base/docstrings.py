"""Parts of docstrings that several functions share."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def documented(**parts: str) -> Callable[[Function], Function]:
    """Put each part in place of its {name} in the docstring."""

    def fill(function: Function) -> Function:
        for name, text in parts.items():
            function.__doc__ = (function.__doc__ or "").replace(f"{{{name}}}", text)
        return function

    return fill
