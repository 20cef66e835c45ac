"""Write the manual's tables, the README's figures and the chart from the record of a whole race."""

import argparse
import re
from pathlib import Path

from asv_bench.race import report
from asv_bench.race.jobs import GENERATED, MAIN, REAL
from asv_bench.race.record import ROOT, Record
from asv_bench.race.startup import STARTUP

PUBLISHED, CHART = ROOT / "docs" / "race.json", ROOT / "docs" / "race.svg"
WHOLE_RACE = [*MAIN, *STARTUP]


def lacking(record):
    """Return the jobs of the whole race that the record lacks, and the contestants of the rest."""
    found = [name for name in WHOLE_RACE if name not in record.results]
    for name in MAIN.keys() & record.results.keys():
        absent = MAIN[name].contestants.keys() - record.results[name].seconds.keys()
        found += [f"{contestant} on {name}" for contestant in absent]
    return sorted(found)


def filled(text, blocks):
    """Return the text with each block between its `<!-- name -->` and `<!-- /name -->`."""
    for name, block in blocks.items():
        place = re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", text, re.DOTALL)
        if not place:
            raise ValueError(f"A page lacks <!-- {name} --> and <!-- /{name} -->.")
        text = f"{text[: place.start(1)]}\n{block}\n{text[place.end(1) :]}"
    return text


def pages(record):
    """Return the text that each page should have, by its path."""
    blocks = {
        ROOT / "README.md": {"speeds": report.headlines(record)},
        ROOT / "docs" / "speed.md": {
            "provenance": report.provenance(record),
            "real data": report.jobs_table(REAL, record.results),
            "generated data": report.jobs_table(GENERATED, record.results),
            "start-up": report.startup_table(STARTUP, record.results),
        },
    }
    return {path: filled(path.read_text("utf-8"), own) for path, own in blocks.items()}


def publish(record):
    from asv_bench.race.chart import draw  # matplotlib is slow to import

    if names := lacking(record):
        raise ValueError(f"Only a whole race is published. This one lacks: {', '.join(names)}.")
    record = record._replace(results={name: record.results[name] for name in WHOLE_RACE})
    for path, text in pages(record).items():
        path.write_text(text, "utf-8")
    record.write(PUBLISHED)
    draw(record.results, CHART)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    about = "by default, the published one: docs/race.json"
    parser.add_argument("record", nargs="?", type=Path, default=PUBLISHED, help=about)
    try:
        publish(Record.read(parser.parse_args().record))
    except (FileNotFoundError, ValueError) as error:
        parser.exit(1, f"{error}\n")
