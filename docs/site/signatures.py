"""A Sphinx extension that shows annotations as the source spells them.

Once Python has evaluated `ArrayLike`, it is a union of a dozen types, and its name is lost.
"""

import ast
import dataclasses
import inspect
import textwrap
from typing import Any

from sphinx.application import Sphinx


class Verbatim(str):
    """Text that a signature prints without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _annotations(thing: Any) -> dict[str, Verbatim]:
    """Return `__annotations__` of a function or a data class, as text."""
    definition = ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]
    if isinstance(definition, ast.ClassDef):
        fields = [node for node in definition.body if isinstance(node, ast.AnnAssign)]
        found = {field.target.id: field.annotation for field in fields}
    else:
        arguments = [node for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
        found = {argument.arg: argument.annotation for argument in arguments}
        found["return"] = definition.returns
    # A forward reference is in quotes.
    return {name: Verbatim(ast.unparse(node).strip("'")) for name, node in found.items() if node}


def as_written(
    app: Sphinx, kind: str, name: str, thing: Any, *_: Any
) -> tuple[str, str | None] | None:
    """Return the parameters and the result's type of a function, method or class."""
    function = thing.__init__ if kind == "class" else thing
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    annotations = _annotations(thing if dataclasses.is_dataclass(thing) else function)
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "self":
            continue
        if parameter.default is not parameter.empty and callable(parameter.default):
            parameter = parameter.replace(default=Verbatim(parameter.default.__name__))
        annotation = annotations.get(parameter.name, parameter.empty)
        parameters.append(parameter.replace(annotation=annotation))
    return str(inspect.Signature(parameters)), None if kind == "class" else annotations.get(
        "return"
    )


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-signature", as_written, priority=0)
