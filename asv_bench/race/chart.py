"""The chart of the race."""

import matplotlib
from matplotlib.figure import Figure


def draw(ratios, path):
    """Draw two bars for each job, from its ratios to the usual library and to the fastest."""
    figure = Figure(figsize=(7.5, 1 + 0.42 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    series = [("against the usual library", "#2a6fb0"), ("against the fastest peer", "#e08a1e")]
    for i, (label, colour) in enumerate(series):
        places = [row + 0.4 * i - 0.2 for row in range(len(ratios))]
        lengths = [pair[i] - 1 for pair in ratios.values()]
        bars = axes.barh(places, lengths, 0.38, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{length + 1:.1f}×" for length in lengths], padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
    every = [ratio for pair in ratios.values() for ratio in pair]
    axes.set(xlim=(min(1, 0.8 * min(every)), 1.3 * max(every)), xlabel="times as fast")
    axes.set_yticks(range(len(ratios)), ratios)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
