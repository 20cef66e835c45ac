"""A user's function and its derivatives, checked and counted."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.runtime.arrays import Floats

# Central differences are most accurate with steps of about this fraction of x.
RELATIVE_STEP = np.finfo(float).eps ** (1 / 3)


class NotFiniteError(ArithmeticError):
    """A value at a point that the method has accepted is NaN or infinite."""


def _central_differences(function: Callable[[Floats], Any], x: Floats) -> Floats:
    """Return the derivative of the function with respect to each entry of x."""
    derivatives = []
    for j, step in enumerate(RELATIVE_STEP * np.maximum(1, abs(x))):
        above, below = x.copy(), x.copy()
        above[j], below[j] = x[j] + step, x[j] - step
        derivatives.append((function(above) - function(below)) / (above[j] - below[j]))
    return np.array(derivatives)


def _check_result(value: Any, shape: tuple[int, ...], name: str) -> Floats:
    """Return what the user's function `name` returned, as floats of the expected shape."""
    array = np.asarray(value.toarray() if sparse.issparse(value) else value)
    if array.dtype.kind not in "biuf" or array.size != np.prod(shape):
        wanted = f"numbers in the shape {shape}" if shape else "one number"
        raise ValueError(f"{name} must return {wanted}, but it returned {value!r}.")
    return array.astype(float).reshape(shape)


class UserObjective:
    """The function to minimise. Derivatives that are not given come from central differences."""

    def __init__(self, fun: Any, args: tuple[Any, ...], jac: Any, hess: Any, hessp: Any) -> None:
        self._functions = {"fun": fun, "jac": jac, "hess": hess, "hessp": hessp}
        self._args = args
        self.has_returned_nan = False
        self.n_calls: Counter[str] = Counter()

    def _call(self, name: str, x: Floats, *extra: Floats) -> Any:
        self.n_calls[name] += 1
        return self._functions[name](x.copy(), *extra, *self._args)

    def _value(self, x: Floats) -> float:
        return float(_check_result(self._call("fun", x), (), "fun"))

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """Return the value and the gradient."""
        if self._functions["jac"] is True:
            self.n_calls["jac"] += 1
            pair = self._call("fun", x)
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ValueError("With jac=True, fun must return the value and the gradient.")
            value = float(_check_result(pair[0], (), "fun"))
            gradient = _check_result(pair[1], x.shape, "fun's gradient")
        else:
            value, gradient = self._value(x), self._gradient(x)
        self.has_returned_nan |= bool(np.isnan(value) or np.isnan(gradient).any())
        return value, gradient

    def _gradient(self, x: Floats) -> Floats:
        if self._functions["jac"] is True:
            return self(x)[1]
        if callable(self._functions["jac"]):
            return _check_result(self._call("jac", x), x.shape, "jac")
        self.n_calls["jac"] += 1
        return _central_differences(self._value, x)

    def hessian(self, x: Floats) -> Floats:
        """Return the symmetric matrix of second derivatives."""
        if callable(self._functions["hess"]):
            matrix = _check_result(self._call("hess", x), x.shape * 2, "hess")
        elif self._functions["hessp"]:
            matrix = np.array(
                [_check_result(self._call("hessp", x, p), x.shape, "hessp") for p in np.eye(len(x))]
            )
        else:
            matrix = _central_differences(self._gradient, x)
        if not np.isfinite(matrix).all():
            raise NotFiniteError("The Hessian is NaN or infinite.")
        return (matrix + matrix.T) / 2
