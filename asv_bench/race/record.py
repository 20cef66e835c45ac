"""The race's results: for each job, each contestant's seconds and quality, fastml's first."""

import json
from typing import NamedTuple

from asv_bench.race.goals import GOALS


class Lead(NamedTuple):
    peer: str
    ratio: float  # the peer's time over fastml's
    goal: float | None

    @property
    def is_short(self):
        return self.goal is not None and self.ratio < self.goal

    def __str__(self):
        ratio = f"{self.ratio:.1f}×" if self.ratio < 100 else f"{self.ratio:.0f}×"
        goal = f" ({self.goal})" if self.goal else ""
        return f"{self.peer} {f'**{ratio}**' if self.is_short else ratio}{goal}"


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def add(path, job, results):
    """Record one job, in place of its last results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(read(path) | {job: results}, indent=1))


def leads(job, results):
    """Return fastml's lead on the usual library, and on the fastest peer if that is a contest."""
    ours, *theirs = (result["seconds"] for result in results.values())
    ratios = {peer: taken / ours for peer, taken in zip([*results][1:], theirs, strict=True)}
    peers = [next(iter(ratios)), min(ratios, key=ratios.get)][: len(ratios)]
    goals = GOALS.get(job.removesuffix("-odd"), (None, None))
    return list(map(Lead, peers, map(ratios.get, peers), goals))


def table(recorded):
    """Return a Markdown table of the jobs, with the goals in brackets and the misses in bold."""
    lines = ["| Job | fastml, s | Usual library | Fastest peer |", "|---|---|---|---|"]
    for job, results in recorded.items():
        usual, fastest, *_ = *leads(job, results), ""
        lines.append(f"| {job} | {results['fastml']['seconds']:.3f} | {usual} | {fastest} |")
    return "\n".join(lines)
