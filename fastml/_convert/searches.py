"""Searches. Their candidates name parameters and values that a namesake may lack."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from sklearn.base import clone

from fastml._convert.conversion import Conversion, ConversionError, Fields, refuse
from fastml._convert.copying import PLAIN

# Ours extend scikit-learn's, and have the same state.
SEARCH = Conversion(
    (
        *("best_estimator_", "best_index_", "best_params_", "best_score_", "refit_time_"),
        *("cv_results_", "multimetric_", "n_splits_", "scorer_"),
    )
)
CONVERSIONS = {"GridSearchCV": SEARCH, "RandomizedSearchCV": SEARCH}


def _values(choices: Any) -> list[Any]:
    return [choices.rvs(random_state=0)] if hasattr(choices, "rvs") else list(choices)


def _candidates(search: Any) -> Iterator[Fields]:
    """Yield each grid's first candidate, and those that differ from it in one value."""
    grids = vars(search).get("param_grid") or vars(search).get("param_distributions") or []
    for grid in [grids] if isinstance(grids, Mapping) else grids:
        values = {name: _values(choices) for name, choices in grid.items()}
        first = {name: choices[0] for name, choices in values.items() if choices}
        yield first
        for name, choices in values.items():
            yield from (first | {name: choice} for choice in choices[1:])


def _with_params(estimator: Any, candidate: Fields) -> Any:
    return clone(estimator).set_params(**clone(candidate, safe=False))


def _plain_params(estimator: Any) -> Fields:
    params = estimator.get_params().items()
    return {name: repr(value) for name, value in params if type(value) in PLAIN}


def _refuse_candidate(search: Any, candidate: Fields, cause: str) -> NoReturn:
    refuse(
        search,
        f"it could not be refitted with the candidate {candidate} ({cause.rstrip('.')})",
        "Convert its best_estimator_, or search only settings that both libraries take.",
    )


def check_candidates(search: Any, convert: Callable[[Any], Any]) -> None:
    """Refuse a search unless its converted grid makes the converted models. Others pass."""
    candidates = list(_candidates(search))
    if not candidates:
        return
    estimator = convert(clone(search.estimator))
    for candidate in candidates:
        source = _with_params(search.estimator, candidate)
        try:
            wanted, converted = convert((source, candidate))
        except ConversionError as error:
            _refuse_candidate(search, candidate, str(error).partition(". ")[0])
        if unknown := sorted(candidate.keys() - wanted.get_params().keys()):
            _refuse_candidate(search, candidate, f"there is no parameter {unknown[0]}")
        given, made = _plain_params(source), _plain_params(_with_params(estimator, converted))
        for name, value in _plain_params(wanted).items():
            is_changed = value != given.get(name, value)
            if is_changed and value != made.get(name):
                _refuse_candidate(search, candidate, f"it would need {name}={value}")
