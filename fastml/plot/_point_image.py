"""An image of many points, which are aggregated to pixels whenever it is drawn.

So it suits the figure's resolution and the axes' limits. Import this module only to draw.
"""

from typing import Any

import numpy as np
from matplotlib.image import AxesImage
from scipy import ndimage

from fastml_kernels.runtime.arrays import Floats

# The pixels along a side. A larger image is stretched from this size.
MAX_SIDE = 1600
# Dots are as large as would cover this fraction of the axes if none overlapped.
COVERAGE = 0.2
# The bounds of a dot's radius, in printers' points.
MIN_RADIUS, MAX_RADIUS = 0.3, 2.0
# The opacity of a lone point. It grows to 1 with the logarithm of the density.
LONE_OPACITY = 0.45
# Pixels above this quantile of the density are opaque, so that one pile does not fade the rest.
OPAQUE_QUANTILE = 0.9


def _opacity(density: Floats) -> Floats:
    """Return each pixel's opacity, from a density that is 1 at the middle of a lone dot."""
    crowded = density[density > 1]
    opaque_density = max(3.0, np.quantile(crowded, OPAQUE_QUANTILE)) if len(crowded) else 3.0
    crowding = np.log(density.clip(1, opaque_density)) / np.log(opaque_density)
    return LONE_OPACITY * np.minimum(density, 1) + (1 - LONE_OPACITY) * crowding


class PointImage(AxesImage):
    """A pixel has the mean colour of its points, and is more opaque the more they are.

    `shades` is (3, n_points) for red, green and blue. With a `colormap` it is (1, n_points), and a
    pixel has the colour of the mean.
    """

    def __init__(self, ax: Any, points: Floats, shades: Floats, colormap: Any = None) -> None:
        super().__init__(ax, origin="lower", interpolation="nearest")
        self.set_transform(ax.transAxes)
        self._points = points
        self._shades = shades
        self._colormap = colormap
        self.set_data(np.zeros((1, 1, 4)))

    def get_extent(self) -> tuple[float, float, float, float]:
        """Return the whole of the axes, in their own coordinates."""
        return 0.0, 1.0, 0.0, 1.0

    def get_window_extent(self, renderer: Any = None) -> Any:
        """Return the axes' box on the canvas."""
        return self.axes.bbox

    def make_image(self, renderer: Any, magnification: float = 1.0, unsampled: bool = False) -> Any:
        """Aggregate the points that are in view, and render the result."""
        size = np.array(self.axes.bbox.size)
        magnification_used = min(magnification, MAX_SIDE / size.max())
        width, height = np.maximum(1, np.ceil(size * magnification_used)).astype(int)
        pixels_per_point = renderer.points_to_pixels(1.0) * magnification_used
        self.set_data(self._pixels(width, height, pixels_per_point))
        self.stale = False  # or an interactive figure would draw itself again
        return super().make_image(renderer, magnification, unsampled)

    def _pixels(self, width: int, height: int, pixels_per_point: float) -> Floats:
        """Return red, green, blue and opacity, of shape (height, width, 4)."""
        # The axes' scales may be logarithmic.
        x, y = (self.axes.transScale + self.axes.transLimits).transform(self._points).T
        x, y = x * width, y * height
        in_view = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
        pixels = y[in_view].astype(int) * width + x[in_view].astype(int)
        radius = np.sqrt(COVERAGE * width * height / max(1, len(pixels)) / np.pi)
        radius = np.clip(radius, MIN_RADIUS * pixels_per_point, MAX_RADIUS * pixels_per_point)
        reach = int(2 * radius + 1)
        profile = np.exp(-np.square(np.arange(-reach, reach + 1) / radius) / 2)

        def sum_of_dots(weights: Floats) -> Floats:
            sums = np.bincount(pixels, weights, width * height).reshape(height, width)
            for axis in (0, 1):
                sums = ndimage.convolve1d(sums, profile, axis, float, mode="constant")
            return sums

        density = sum_of_dots(np.ones(len(pixels)))
        divisor = np.where(density > 0, density, 1)
        means = np.dstack([sum_of_dots(shade[in_view]) / divisor for shade in self._shades])
        rgb = means if self._colormap is None else self._colormap(means[..., 0])[..., :3]
        return np.dstack([rgb, _opacity(density)]).clip(0, 1)
