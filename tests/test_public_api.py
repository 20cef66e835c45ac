"""What is public is listed, and what was released is kept."""

import inspect

import pytest

from fastml import _fallback
from tests.public_api import MODULES, RELEASED, broken, listing

IPYTHONS_HOOKS = ("load_ipython_extension", "unload_ipython_extension")


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_all_lists_exactly_the_public_names(module):
    borrowed = set(_fallback.names(module.__name__)) - set(module.__all__)
    names = {*dir(module), *vars(module)} - {"TYPE_CHECKING", *IPYTHONS_HOOKS, *borrowed}
    things = {name: getattr(module, name) for name in names if not name.startswith("_")}
    foreign = {n for n, t in things.items() if inspect.ismodule(t) and t not in MODULES}
    assert sorted(module.__all__) == sorted(things.keys() - foreign)


def test_released_names_are_kept():
    assert broken(RELEASED.read_text("utf-8"), listing()) == []


@pytest.mark.parametrize(
    ("present", "lost"),
    [
        ("M (a,b=(1,2),*,c=3) fit(X) x_", None),
        ("M (a=0,b=(1,2),c=3,*,d=4) fit(X,y=None) new(z) x_\nN (a)", None),
        ("N (a,b=(1,2),*,c=3) fit(X) x_", "M"),
        ("M (a,b=(1,2)) fit(X) x_", "M takes c"),
        ("M (a,b=(1,3),*,c=3) fit(X) x_", "M takes b=(1,2)"),
        ("M (a,*,b=(1,2),c=3) fit(X) x_", "M takes b in place 1"),
        ("M (a,b=(1,2),*,c=3) fit(X,y) x_", "M.fit needs no y"),
        ("M (a,b=(1,2),*,c=3) fit(X)", "M.x_"),
    ],
)
def test_a_broken_promise_is_found(present, lost):
    found = broken("M (a,b=(1,2),*,c=3) fit(X) x_", present)
    assert lost in found if lost else not found
