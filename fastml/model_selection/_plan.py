"""A search's candidates as a prefix tree, which shows the work that they share.

An edge is a step of a pipeline. Candidates take the same edge if they give that step, and all
before it, the same parameters. A `Branch` is the table that comes out. The models that are fitted
on it are in `Group`s, each of which one `_fit_path` can fit. A bare estimator has no edges.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from fastml._base.foreign import is_own, is_plain_pipeline, may_write
from fastml._base.params import check_params
from fastml._base.sharing import FitsPaths
from fastml.model_selection._seeds import unseeded

Params: TypeAlias = Mapping[str, Any]


@dataclass
class Group:
    """Models that differ only in the parameters of their path."""

    pipeline: Pipeline | None  # the one whose last step they are, without its other steps
    fit_params: Params
    is_own: bool
    may_write: bool
    templates: dict[int, Any] = field(default_factory=dict)  # by the candidate's index


@dataclass
class Branch:
    """All that is fitted on one table."""

    groups: dict[Hashable, Group] = field(default_factory=dict)
    steps: dict[Hashable, "Step"] = field(default_factory=dict)
    n_candidates: int = 0

    def candidates(self) -> Iterator[int]:
        """Yield the index of each candidate that needs the table."""
        for group in self.groups.values():
            yield from group.templates
        for step in self.steps.values():
            yield from step.branch.candidates()


@dataclass
class Step:
    """A transformer of a pipeline, and all that is fitted on its output."""

    name: str
    template: Any
    params: Mapping[str, Params]  # the metadata of each of its methods
    is_own: bool
    may_write: bool
    branch: Branch = field(default_factory=Branch)


def _key(value: Any) -> Any:
    """Return what is equal only for values that are the same to any estimator."""
    if value is None or isinstance(value, str | int | float | np.generic):
        return type(value), repr(value)
    if type(value) in (list, tuple):
        return type(value), *map(_key, value)
    if type(value) is dict:
        return dict, *map(_key, value.items())
    return id(value)


def _settings_of_step(candidate: Params, name: str, names: set[str]) -> dict[str, Any]:
    """Return the candidate's parameters, but those of the pipeline's other steps."""
    others = names - {name}
    return {key: candidate[key] for key in sorted(candidate) if key.split("__")[0] not in others}


def _routed_to_steps(estimator: Any, fit_params: Params) -> Any:
    """Return each step's metadata, or None if the estimator must be fitted as a whole.

    So must a faulty pipeline, whose own `fit` then says what is wrong.
    """
    if not is_plain_pipeline(estimator):
        return None
    try:
        estimator._validate_params()
        estimator._validate_steps()
        routed = estimator._check_method_params(method="fit", props=fit_params)
    except Exception:
        return None
    return routed if hasattr(estimator.steps[-1][1], "fit") else None


def _path_params(model: Any) -> tuple[str, ...]:
    """Return the parameters that may vary in the model's group. An invalid one spoils no path."""
    if not isinstance(model, FitsPaths) or not is_own(model):
        return ()
    try:
        check_params(type(model).__name__, getattr(model, "_rules", {}), vars(model))
        return model._path_params()
    except (TypeError, ValueError):
        return ()


class Plan:
    """The tree of some candidates.

    It has two roots if only some of them take a precomputed kernel, whose columns are split too.
    """

    def __init__(self, estimator: Any, candidates: Sequence[Params], fit_params: Params) -> None:
        self.roots: dict[bool, Branch] = {}  # by whether the table is pairwise
        self.needs_seed = False
        for index, candidate in enumerate(candidates):
            template = clone(estimator)
            if candidate:
                template.set_params(**clone(candidate, safe=False))
            self.needs_seed = self.needs_seed or any(True for _ in unseeded(template))
            root = self.roots.setdefault(get_tags(template).input_tags.pairwise, Branch())
            root.n_candidates += 1
            routed = _routed_to_steps(template, fit_params)
            if routed is None:
                _add_model(root, index, template, candidate, fit_params, None)
            else:
                _add_pipeline(root, index, template, candidate, routed)


def _add_pipeline(
    branch: Branch, index: int, pipeline: Pipeline, candidate: Params, routed: Any
) -> None:
    names = {name for name, _ in pipeline.steps}
    *transformers, (last, model) = pipeline.steps
    for name, template in transformers:
        key = _key(_settings_of_step(candidate, name, names))
        if key not in branch.steps:
            params = routed.get(name, {})
            branch.steps[key] = Step(name, template, params, is_own(template), may_write(template))
        branch = branch.steps[key].branch
        branch.n_candidates += 1
    settings = _settings_of_step(candidate, last, names)
    pipeline.steps = [(last, model)]  # the tree holds one copy of the others, which may be large
    _add_model(branch, index, model, settings, routed[last]["fit"], pipeline)


def _add_model(
    branch: Branch,
    index: int,
    model: Any,
    settings: Params,
    fit_params: Params,
    pipeline: Pipeline | None,
) -> None:
    prefix = "" if pipeline is None else f"{pipeline.steps[-1][0]}__"
    free = [prefix + name for name in _path_params(model)]
    fixed = {name: settings[name] for name in sorted(settings) if name not in free}
    key = _key([free, fixed]) if free else index
    if key not in branch.groups:
        branch.groups[key] = Group(pipeline, fit_params, is_own(model), may_write(model))
    branch.groups[key].templates[index] = model
