"""A race's results as ratios, and as Markdown."""

import math
import statistics
import textwrap
from typing import NamedTuple

from asv_bench.race import startup
from asv_bench.race.jobs import EVERY_JOB, REAL

# The README's jobs, as a newcomer would name them.
HEADLINES = {
    "project": "A whole script on census data, unchanged: prepare, search, calibrate, explain",
    "search-svc": "A grid search of an SVM on 16,000 letters",
    "forest-real": "A random forest on California housing",
    "boosting-real": "Gradient boosting on census data",
    "shap-boosting": "SHAP values of a booster",
    "tsne": "t-SNE of 15,000 images",
    "mlp-images": "A neural network on 30,000 images",
}


class Lead(NamedTuple):
    peer: str
    ratio: float  # the peer's time over fastml's
    goal: float | None

    @property
    def is_short(self):
        """Whether it misses its goal, or is a loss."""
        return self.ratio < (self.goal or 1)

    @property
    def figure(self):
        if self.is_short:  # rounded down, so that it never reads as the goal
            return f"{math.floor(100 * self.ratio) / 100:.2f}×"
        return f"{self.ratio:.1f}×" if self.ratio < 100 else f"{self.ratio:.0f}×"

    def __str__(self):
        figure = f"**{self.figure}**" if self.is_short else self.figure
        return f"{self.peer} {figure} ({self.goal})" if self.goal else f"{self.peer} {figure}"


class Leads(NamedTuple):
    usual: Lead | None  # None if that library did not run
    fastest: Lead | None  # None if the job has only one peer


def leads(name, result):
    job, usual, fastest = EVERY_JOB[name], None, None
    ratios = {
        peer.name: result.seconds[peer.name] / result.seconds["fastml"]
        for peer in job.peers
        if peer.name in result.seconds
    }
    if ratios and (peer := job.peers[0].name) in ratios:
        usual = Lead(peer, ratios[peer], job.goal.usual)
    if ratios and len(job.peers) > 1:
        peer = min(ratios, key=ratios.get)
        fastest = Lead(peer, ratios[peer], job.goal.fastest)
    return Leads(usual, fastest)


def _table(headings, rows):
    lines = [f"| {' | '.join(cells)} |" for cells in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _seconds(value):
    return f"{value:.3f}" if value < 1 else f"{value:.2f}"


def _four_digits(value):
    is_whole = abs(value) >= 1000 or value % 1 == 0
    return f"{value:,.0f}" if is_whole else f"{value:#.4g}"


def _quality(name, result):
    """Return the quality of fastml, the usual library and the fastest peer, if that is another."""
    shown = dict.fromkeys(["fastml", *(lead.peer for lead in leads(name, result) if lead)])
    values = [result.quality[contestant] for contestant in shown]
    figures = list(map(_four_digits, values))
    if len(figures) > 1 and len(set(figures)) == 1:
        figures = [f"{figures[0]} for {'both' if len(figures) == 2 else 'all'}"]
    return f"{EVERY_JOB[name].quality} {' / '.join(figures)}".replace(" -", " −")


def jobs_table(names, results):
    """Return a table with the goals in brackets, and the misses and losses in bold."""
    rows = [
        [
            name,
            EVERY_JOB[name].description,
            _seconds(results[name].seconds["fastml"]),
            *(str(lead or "") for lead in leads(name, results[name])),
            _quality(name, results[name]),
        ]
        for name in names
    ]
    return _table(["Job", "Work", "fastml, s", "Usual library", "Fastest peer", "Quality"], rows)


def startup_table(names, results):
    """Return fastml's times as multiples of scikit-learn's. A miss is bold, and rounded up."""
    rows = []
    for name in names:
        seconds = results[name].seconds
        row = [f"`{startup.class_name(name)}`", _seconds(seconds["scikit-learn"])]
        for side, goal in startup.GOALS.items():
            ratio = seconds[side] / seconds["scikit-learn"]
            if ratio > goal:
                row.append(f"**{math.ceil(100 * ratio) / 100:.2f}×**")
            else:
                row.append(f"{ratio:.2f}×")
        rows.append(row)
    sides = [f"{side.capitalize()} (at most {goal})" for side, goal in startup.GOALS.items()]
    return _table(["Model", "scikit-learn, s", *sides], rows)


def _paragraph(text):
    return textwrap.fill(text, 100, break_on_hyphens=False)


def provenance(record):
    """Return a paragraph on where and when the race ran."""
    machine = record.machine
    commits = {result.commit for result in record.results.values()}
    dates = sorted({result.date for result in record.results.values()})
    when = f"on {dates[0]}" if len(dates) == 1 else f"from {dates[0]} to {dates[-1]}"
    if len(commits) == 1:
        source = f"one race at commit {commits.pop()}"
    else:
        source = f"runs at {len(commits)} commits"
    return _paragraph(
        f"The tables come from {source}, {when}, on {machine.cores} cores of one CPU model: "
        f"{machine.cpu}. [The record](race.json) has each job's commit, every contestant's time "
        "and quality, and the libraries' versions."
    )


def headlines(record):
    """Return the README's table, and how its jobs stand among all those on real data."""
    rows = []
    for name, words in HEADLINES.items():
        usual, fastest = leads(name, record.results[name])
        cells = [f"{lead.peer}: {lead.figure}" if lead else "" for lead in (usual, fastest)]
        rows.append([words, f"{_seconds(record.results[name].seconds['fastml'])} s", *cells])
    ratios = [leads(name, record.results[name]).usual.ratio for name in REAL]
    summary = (
        f"On all {len(ratios)} jobs with real data, the lead on the usual library has a median of "
        f"{statistics.median(ratios):.1f}× and a minimum of {min(ratios):.1f}×, on "
        f"{record.machine.cores} cores of {record.machine.cpu}."
    )
    table = _table(["Job", "fastml", "Lead on the usual library", "On the fastest peer"], rows)
    return f"{table}\n\n{_paragraph(summary)}"
