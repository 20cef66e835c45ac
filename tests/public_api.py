"""The public names and signatures. `python -m tests.public_api` writes them to `public_api.txt`.

A line is a name, its signature, and then its methods and attributes, or the fields of its result.
"""

import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

import fastml

RELEASED = Path(__file__).with_suffix(".txt")


def _modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from _modules(importlib.import_module(f"{package.__name__}.{found.name}"))


MODULES = list(_modules(fastml))


def documented(thing, section):
    entries = NumpyDocString(inspect.getdoc(thing))[section]
    return {name.strip("* ") for entry in entries for name in entry.name.split(",")}


def _signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare)).replace(" ", "")


def _members(cls):
    """Yield the methods and attributes, but for those that scikit-learn's base classes give."""
    for name in sorted({*dir(cls), *documented(cls, "Attributes")}):
        owner = next((base for base in cls.__mro__ if name in vars(base)), cls)
        if owner.__module__.startswith("fastml") and not re.match(r"_|set_\w+_request", name):
            member = getattr(cls, name, None)
            yield name + (_signature(member) if inspect.isroutine(member) else "")


def _describe(thing):
    if not getattr(thing, "__module__", "").startswith("fastml"):
        return []
    if inspect.isclass(thing):
        return [_signature(thing), *_members(thing)]
    result = inspect.signature(thing).return_annotation
    kinds = (result, *typing.get_args(result))
    return [_signature(thing), *(name for kind in kinds for name in getattr(kind, "_fields", ()))]


def listing():
    """Return the present names, in the form of `public_api.txt`."""
    return "".join(
        " ".join([f"{module.__name__}.{name}", *_describe(getattr(module, name))]) + "\n"
        for module in MODULES
        for name in module.__all__
    )


def _promises(text):
    """Return all that a caller may count on, and the parameters that each call must give."""
    promises, required = set(), set()
    for name, *members in map(str.split, text.splitlines()):
        promises.add(name)
        for member, _, signature in (member.partition("(") for member in members):
            promises.add(path := f"{name}.{member}".rstrip("."))
            is_positional = True
            for place, parameter in enumerate(re.findall(r"(?:\(.*?\)|[^,])+", signature[:-1])):
                key, is_positional = parameter.split("=")[0], is_positional and parameter[0] != "*"
                if key != "*":
                    promises |= {f"{path} takes {key}", f"{path} takes {parameter}"}
                if is_positional:
                    promises.add(f"{path} takes {key} in place {place}")
                if parameter.isidentifier():
                    required.add((path, key))
    return promises, required


def broken(released, present):
    """Return the promises of one listing that another does not keep."""
    (old, _), (new, required) = _promises(released), _promises(present)
    needs = {
        f"{path} needs no {key}"
        for path, key in required
        if path in old and f"{path} takes {key}" not in old
    }
    return sorted(old - new | needs)


if __name__ == "__main__":
    for promise in broken(RELEASED.read_text("utf-8"), listing()):
        print(f"No longer true: {promise}")
    RELEASED.write_text(listing(), "utf-8")
