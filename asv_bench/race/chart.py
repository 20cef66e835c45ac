"""The chart of the race."""

import matplotlib
from matplotlib.figure import Figure

from asv_bench.race.jobs import GENERATED, REAL
from asv_bench.race.report import leads

PANELS = {"Real data": REAL, "Generated data": GENERATED}
SERIES = [("against the usual library", "#2a6fb0"), ("against the fastest peer", "#e08a1e")]
TICKS = [1, 3, 10, 30, 100, 300]


def _panel(axes, jobs):
    for i, (label, colour) in enumerate(SERIES):
        shown = {
            row + 0.42 * (i - (len(pair) - 1) / 2): pair[i]
            for row, pair in enumerate(jobs.values())
            if i < len(pair)
        }
        lengths = [lead.ratio - 1 for lead in shown.values()]
        axes.barh([*shown], lengths, 0.4, left=1, color=colour, label=label)
        goals = [lead.goal or float("nan") for lead in shown.values()]
        axes.plot(goals, [*shown], "k|", markersize=6, label="goal" if i else None)
        for place, lead in shown.items():
            end = 1.1 * max(1, lead.ratio, lead.goal or 1)
            ink = "#c01818" if lead.is_short else "black"
            axes.text(end, place, lead.figure, va="center", fontsize=7, color=ink)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, map(str, TICKS))
    axes.set_yticks(range(len(jobs)), jobs, fontsize=9)
    axes.minorticks_off()
    axes.set_xlabel("times as fast")
    axes.spines[["top", "right"]].set_visible(False)


def draw(results, path):
    """Draw fastml's leads in an SVG file. A loss, or a figure short of its goal, is red."""
    n_rows = max(map(len, PANELS.values()))
    figure = Figure(figsize=(9, 1.3 + 0.27 * n_rows), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        jobs = {name: [lead for lead in leads(name, results[name]) if lead] for name in names}
        _panel(axes, jobs)
        ratios = [lead.ratio for pair in jobs.values() for lead in pair]
        limits = min(1, *ratios), 2.5 * max(1, *ratios)
        axes.set(title=title, xlim=limits, ylim=(len(jobs) - 0.4, -0.6))
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None})
