"""Parts of docstrings that several functions share."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def documented(**parts: str) -> Callable[[Function], Function]:
    """Put each part in place of its {name} in the docstring.

    A part's later lines are indented by four spaces, like those of a function's docstring.
    """

    def fill(function: Function) -> Function:
        # Only Python 3.13 and later strip a docstring's indentation, so strip it in all.
        doc = inspect.cleandoc(function.__doc__ or "")
        for name, text in parts.items():
            doc = doc.replace(f"{{{name}}}", text.replace("\n    ", "\n"))
        function.__doc__ = doc
        return function

    return fill
