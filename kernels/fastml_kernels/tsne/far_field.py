"""The smooth part of Student's kernel, and its convolution with a density on the grid, by FFT.

Beyond the cutoff, the smooth part is w itself. Within, it is w's Taylor polynomial in a about the
cutoff. So the rest, w less the polynomial, is zero for all pairs but the near ones.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.threads import parallel_map, spans
from fastml_kernels.tsne.cells import Grid, X, Y, Z
from fastml_kernels.tsne.splines import SUPPORT

# The nodes in one task of a transform. More spend less time in Python; fewer stay in cache.
NODES_PER_TASK = 2**15


class Split(NamedTuple):
    """The polynomial, in t = 1 − a / limit, lowest power first."""

    limit: float  # a at the cutoff
    values: tuple[float, float, float, float]  # in place of w
    strengths: tuple[float, float, float]  # in place of w / a


# It leaves all of w to the direct sum.
NO_SPLIT = Split(1e30, (0.0, 0.0, 0.0, 0.0), (0.0, 0.0, 0.0))


def split_at(cutoff: float, dof: int) -> Split:
    """Return the polynomial for Student's kernel of so many degrees of freedom."""
    limit, power = 1 + cutoff**2 / dof, (dof + 1) / 2
    k = np.arange(4)
    values = special.binom(power + k - 1, k) / limit**power
    strengths = (k * values)[1:] / (power * limit)
    return Split(limit, tuple(values.tolist()), tuple(strengths.tolist()))


class FarField:
    """The potential Σⱼ smooth(y − yⱼ) at the nodes, less `offset` for each point.

    Its values are B-spline coefficients: the spectrum undoes the blur of `spread` and
    `interpolate`, as in smooth particle-mesh Ewald summation.
    """

    def __init__(self, grid: Grid) -> None:
        dof = 2 if grid.is_3d else 1
        n_nodes = [n * grid.cell_size + SUPPORT - 1 for n in grid.n_cells]
        self.shape = n_nodes[X], n_nodes[Y] if grid.is_3d else 1, n_nodes[Z]
        self.split = split_at(grid.cutoff, dof)
        # The kernel is even, so half a period along each axis gives its spectrum, by a DCT.
        axes = (X, Y, Z) if grid.is_3d else (X, Z)
        halves = [fft.next_fast_len(n - 1, real=True) if n > 1 else 0 for n in self.shape]
        self._periods = [max(2 * half, 1) for half in halves]
        steps = np.ix_(*(np.arange(half + 1) for half in halves))
        squares = functools.reduce(np.add, [(k * grid.spacing) ** 2 / dof for k in steps])
        # Among close points w is nearly 1, and only its difference from 1 has digits to keep.
        self.offset = float(squares.max() < 1)
        power = (dof + 1) / 2
        smooth = np.expm1(-power * np.log1p(squares)) if self.offset else (1 + squares) ** -power
        if grid.cutoff:
            is_near = 1 + squares < self.split.limit
            t = 1 - (1 + squares[is_near]) / self.split.limit
            smooth[is_near] = np.polyval(self.split.values[::-1], t)
        self.at_zero = float(smooth[0, 0, 0]) + self.offset
        spectrum = fft.dctn(smooth, 1, axes=axes)
        for axis in axes:
            spectrum /= ((2 + np.cos(np.pi * steps[axis] / halves[axis])) / 3) ** 2
        mirrored = [(0, halves[X] - 1), (0, max(halves[Y] - 1, 0)), (0, 0)]
        self._spectrum = np.pad(spectrum.astype(np.float32), mirrored, "reflect")

    def potential(self, density: Floats, n_threads: int) -> Floats:
        """Return the float32 convolution. Lines that hold only padding are never transformed."""
        n_x, n_y, n_z = self.shape
        period_x, period_y, period_z = self._periods
        waves = np.empty((n_x, *self._spectrum.shape[1:]), np.complex64)
        potential = np.empty(self.shape, np.float32)

        def forward(slabs: slice) -> None:
            lines = fft.rfft(density[slabs].astype(np.float32), period_z, Z, workers=1)
            waves[slabs] = fft.fft(lines, period_y, Y, workers=1) if n_y > 1 else lines

        def along_x(columns: slice) -> None:
            lines = fft.fft(waves.reshape(n_x, -1)[:, columns], period_x, X, workers=1)
            lines *= self._spectrum.reshape(period_x, -1)[:, columns]
            lines = fft.ifft(lines, axis=X, overwrite_x=True, workers=1)
            waves.reshape(n_x, -1)[:, columns] = lines[:n_x]

        def backward(slabs: slice) -> None:
            lines = fft.ifft(waves[slabs], axis=Y, workers=1)[:, :n_y] if n_y > 1 else waves[slabs]
            potential[slabs] = fft.irfft(lines, period_z, Z, workers=1)[..., :n_z]

        n_tasks, n_columns = math.ceil(waves.size / NODES_PER_TASK), waves[0].size
        slabs = spans(n_x, math.ceil(n_x / n_tasks))
        parallel_map(forward, slabs, n_threads)
        parallel_map(along_x, spans(n_columns, math.ceil(n_columns / n_tasks)), n_threads)
        parallel_map(backward, slabs, n_threads)
        return potential
