"""Ensembles of several sizes from one fit: each is the first members of the largest."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from fastml._base.estimator import Estimator, fits
from fastml._base.sharing import FitsPaths


class FitsSizes(FitsPaths, Estimator):
    """An ensemble in which no member depends on the later ones, or on their number."""

    _size_param: ClassVar = "n_estimators"

    def _path_params(self) -> tuple[str, ...]:
        return (self._size_param,)

    def _size(self) -> int:
        return getattr(self, self._size_param)

    def _must_fit_alone(self, fit_params: Mapping[str, Any]) -> bool:
        """Return whether the fit goes on from an earlier one, or runs code that may change it."""
        is_warm = getattr(self, "warm_start", False) and self.__sklearn_is_fitted__()
        is_watched = getattr(self, "_skl_callbacks", None) or fit_params.get("monitor")
        return bool(is_warm or is_watched)

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        """Make the state of a larger fit on X and y that of this size. Change no array or list."""
        raise NotImplementedError

    @fits
    def _fit_as_part_of(self, largest: Self, X: Any, y: Any) -> Self:
        self.__dict__.update(
            {name: vars(largest)[name] for name in self._state if name in vars(largest)}
        )
        self._adopt(largest._schema)
        self._keep_first(self._size(), X, y)
        return self

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        if any(candidate._must_fit_alone(fit_params) for candidate in candidates):
            return (candidate.fit(X, y, **fit_params) for candidate in candidates)
        return cls._fit_ascending(sorted(candidates, key=cls._size), X, y, **fit_params)

    @classmethod
    def _fit_ascending(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        """Do what `_fit_path` does, for candidates that can share, from the smallest up."""
        candidates[-1].fit(X, y, **fit_params)
        yield from cls._parts_of_last(candidates, X, y)

    @classmethod
    def _parts_of_last(cls, candidates: Sequence[Self], X: Any, y: Any) -> Iterator[Self]:
        """Yield each candidate, fitted as a part of the last. That is fitted, and the largest."""
        *smaller, largest = candidates
        for candidate in smaller:
            yield candidate._fit_as_part_of(largest, X, y)
        yield largest
