"""A user's function and its derivatives, checked and counted."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats

# Central differences are most exact with steps of about this share of x.
STEP = np.finfo(float).eps ** (1 / 3)


class NotFiniteError(ArithmeticError):
    """A value at a point that the method has accepted is NaN or infinite."""


def _differences(function: Callable[[Floats], Any], x: Floats) -> Floats:
    slopes = []
    for j, step in enumerate(STEP * np.maximum(1, abs(x))):
        above, below = x.copy(), x.copy()
        above[j], below[j] = x[j] + step, x[j] - step
        slopes.append((function(above) - function(below)) / (above[j] - below[j]))
    return np.array(slopes)


def _shaped(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    array = np.asarray(value.toarray() if sparse.issparse(value) else value)
    if array.dtype.kind not in "biuf" or array.size != np.prod(shape):
        wanted = f"numbers in the shape {shape}" if shape else "one number"
        raise ValueError(f"{name} must return {wanted}, but it returned {value!r}.")
    return array.astype(float).reshape(shape)


class Objective:
    """Derivatives that are not given come from central differences."""

    def __init__(self, fun: Any, args: tuple[Any, ...], jac: Any, hess: Any, hessp: Any) -> None:
        self._given = {"fun": fun, "jac": jac, "hess": hess, "hessp": hessp}
        self._args, self.was_nan = args, False
        self.calls: Counter[str] = Counter()

    def _call(self, name: str, x: Floats, *more: Floats) -> Any:
        self.calls[name] += 1
        return self._given[name](x.copy(), *more, *self._args)

    def _value(self, x: Floats) -> float:
        return float(_shaped(self._call("fun", x), (), "fun"))

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        if self._given["jac"] is True:
            self.calls["jac"] += 1
            if not isinstance(pair := self._call("fun", x), tuple | list) or len(pair) != 2:
                raise ValueError("With jac=True, fun must return the value and the gradient.")
            value = float(_shaped(pair[0], (), "fun"))
            gradient = _shaped(pair[1], x.shape, "fun's gradient")
        else:
            value, gradient = self._value(x), self._gradient(x)
        self.was_nan |= bool(np.isnan(value) or np.isnan(gradient).any())
        return value, gradient

    def _gradient(self, x: Floats) -> Floats:
        if self._given["jac"] is True:
            return self(x)[1]
        if callable(self._given["jac"]):
            return _shaped(self._call("jac", x), x.shape, "jac")
        self.calls["jac"] += 1
        return _differences(self._value, x)

    def hessian(self, x: Floats) -> Floats:
        """Return the symmetric matrix of second derivatives."""
        if callable(self._given["hess"]):
            matrix = _shaped(self._call("hess", x), x.shape * 2, "hess")
        elif self._given["hessp"]:
            matrix = np.array(
                [_shaped(self._call("hessp", x, p), x.shape, "hessp") for p in np.eye(len(x))]
            )
        else:
            matrix = _differences(self._gradient, x)
        if not np.isfinite(matrix).all():
            raise NotFiniteError("The Hessian is NaN or infinite.")
        return (matrix + matrix.T) / 2
