"""An entry of the registry, and how its two answers are compared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints

DTYPES = (np.float64, np.float32)
# Drivers take other kernels for large inputs. These two sizes reach them, and leave SIMD tails.
# A path that opens at a larger size has an entry of its own, whose sample adds that many rows.
SIZES = (37, 4099)


class Entry(NamedTuple):
    """The driver and the reference take the sample's items, and return an array or a tuple."""

    name: str
    sample: Callable[[np.random.Generator, int, Any], tuple[Any, ...]]  # (random, rows, dtype)
    driver: Callable[..., Any]
    reference: Callable[..., Any]
    tolerance: float = 1e-11  # besides the rounding of a float32 answer
    is_variant: bool = False  # another entry runs the same loop with another strategy
    n_roundings: int = 2  # of a float32 answer: more where all the work is in float32

    def arguments(self, size: int, dtype: Any, seed: int = 0) -> tuple[Any, ...]:
        """Return the sample of about `size` rows."""
        return self.sample(np.random.default_rng(seed), size, dtype)

    def compare(self, found: Any, expected: Any) -> tuple[float, bool]:
        """Return the largest error of the answers' parts, and whether all are within tolerance."""
        pairs = zip(_parts(found), _parts(expected), strict=True)
        errors = [
            (_error(a, b), self.n_roundings * np.finfo("f").eps * (a.dtype == "f"))
            for a, b in pairs
        ]
        agrees = all(error <= self.tolerance + rounding for error, rounding in errors)
        return max(error for error, _ in errors), agrees


def _parts(answer: Any) -> list[np.ndarray]:
    return [np.asarray(part) for part in (answer if isinstance(answer, tuple) else [answer])]


def _error(found: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest difference over the largest expected value, or over 1 if that is less."""
    if found.shape != expected.shape or not (np.isfinite(found) & np.isfinite(expected)).all():
        return np.inf
    difference = np.abs(found.astype(np.float64) - expected).max(initial=0)
    return float(difference / np.abs(expected).max(initial=1))


def blobs(random: np.random.Generator, n_rows: int, n_features: int, dtype: Any) -> Floats:
    """Return rows from a few overlapping Gaussian clusters."""
    centres = random.normal(size=(8, n_features))
    rows = centres[random.integers(8, size=n_rows)] + random.normal(size=(n_rows, n_features))
    return rows.astype(dtype)


def mostly_zeros(random: np.random.Generator, n_rows: int, n_features: int, dtype: Any) -> Floats:
    """Return rows of which about a fifth of the values are not zero."""
    return blobs(random, n_rows, n_features, dtype) * (random.random((n_rows, n_features)) < 0.2)


def labels_of(random: np.random.Generator, X: Floats, n_classes: int) -> Ints:
    """Return classes of equal size, by a noisy linear function of the rows."""
    scores = X @ random.normal(size=X.shape[1]) / X.shape[1] ** 0.5 + 0.3 * random.normal(
        size=len(X)
    )
    return scores.argsort().argsort() * n_classes // len(X)
