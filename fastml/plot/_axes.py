"""Axes, labels, legends and colours, for all the plots."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats

AX_DOC = """ax : matplotlib.axes.Axes, default=None
        The axes to draw on, which are returned. None is the current axes."""
# Users' names are shown as they are, and never parsed as mathtext or TeX.
PLAIN_TEXT = {"parse_math": False, "usetex": False}
GREY, NAVY = (0.7, 0.7, 0.7), (0.1, 0.1, 0.45)
GOLDEN_RATIO = (1 + 5**0.5) / 2


def axes_or_current(ax: Any) -> Any:
    """Return the axes to draw on."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def label_axes(ax: Any, x: Any, y: Any) -> None:
    """Label the two axes."""
    ax.set_xlabel(str(x), **PLAIN_TEXT)
    ax.set_ylabel(str(y), **PLAIN_TEXT)


def add_legend(ax: Any, artists: Iterable[Any], **options: Any) -> None:
    """Show the labels of the earlier named artists and of these, even one that starts with "_"."""
    for artist in artists:
        artist.set_gid("named")
    handles, _ = ax.get_legend_handles_labels()
    shown = [child for child in ax.get_children() if child.get_gid() == "named" or child in handles]
    legend = ax.legend(shown, ["-"] * len(shown), **options)
    for text, artist in zip(legend.get_texts(), shown, strict=True):
        text.set(text=artist.get_label(), **PLAIN_TEXT)


def colours(n: int) -> list[Any]:
    """Return n colours that are easy to tell apart."""
    from matplotlib import colormaps

    if n <= 20:
        return [colormaps["tab10" if n <= 10 else "tab20"](i) for i in range(n)]
    return [colormaps["turbo"](i / (n - 1)) for i in range(n)]


def palette(n_classes: int) -> Floats:
    """Return an RGB colour for each class, none of them grey, and then grey for the noise."""
    from matplotlib.colors import hsv_to_rgb

    if n_classes <= 10:
        usual = [
            NAVY if red == green == blue else (red, green, blue)
            for red, green, blue, _ in colours(n_classes)
        ]
        return np.array([*usual, GREY])
    steps = np.arange(n_classes)
    hues = steps * GOLDEN_RATIO % 1
    brightness = np.array([0.9, 0.7, 0.5])[steps % 3]
    return np.vstack(
        [hsv_to_rgb(np.column_stack([hues, np.full(n_classes, 0.85), brightness])), GREY]
    )
