"""A Sphinx extension that decides what is a link.

A public name in backticks leads to its page of the reference, and a kernel's file to its source.
"""

import re
from typing import Any

from docutils import nodes
from pages import KERNELS, public_names
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx


def _targets() -> dict[str, str]:
    """Return the full name for each way to write one: `fastml.svm.SVC`, `svm.SVC` and `SVC`.

    A plain word, such as `linkage`, may well be a parameter, so it needs its module. Of two
    modules with one name, such as `roc_curve`, the first has it.
    """
    targets = {}
    for name in public_names():
        targets[name] = name
        short = name.rpartition(".")[2]
        if name.count(".") > 1:
            targets[name.removeprefix("fastml.")] = name
        if not short.islower() or "_" in short:
            targets.setdefault(short, name)
    return targets


TARGETS = _targets()


def _wrap(code: nodes.literal, **attributes: Any) -> None:
    link = pending_xref(**attributes)
    code.parent.replace(code, link)
    link.append(code)


def link_names(app: Sphinx, page: nodes.document) -> None:
    for code in list(page.findall(nodes.literal)):
        text, parent = code.astext(), code.parent
        if isinstance(parent, pending_xref):  # in a docstring, where `py:obj` is the default role
            target = parent["reftarget"]
            may_be_a_method = target.isidentifier() and target.islower()
            if target in TARGETS and not may_be_a_method:
                parent["reftarget"] = TARGETS[target]
        elif isinstance(parent, nodes.paragraph):
            if text in TARGETS:
                _wrap(code, refdomain="py", reftype="obj", reftarget=TARGETS[text])
            elif re.fullmatch(r"\w+/[\w/]+\.py", text) and (KERNELS / text).exists():
                source = f"/kernels/fastml_kernels/{text}"
                _wrap(code, refdomain="std", reftype="doc", reftarget=source, refexplicit=True)


def escape_underscores(
    app: Sphinx, kind: str, name: str, thing: Any, options: Any, lines: list[str]
) -> None:
    """In an entry such as `coef_ : ndarray of shape (n_features_in_,)`, no name is a link."""
    for number, line in enumerate(lines):
        if re.match(r"\w[\w, ]* : |ndarray ", line):
            lines[number] = re.sub(r"(?<=\w)_\b", r"\\_", line)


def drop_foreign_link(app: Sphinx, env: Any, link: pending_xref, text: nodes.Element) -> Any:
    """Keep only the text where an inherited docstring refers to scikit-learn's own manual."""
    return text if link["refdomain"] == "std" and link["reftype"] in ("ref", "term") else None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", escape_underscores, priority=0)  # before numpydoc
    app.connect("doctree-read", link_names)
    app.connect("missing-reference", drop_foreign_link)
