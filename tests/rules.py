"""Running the rules that `export_rules` writes, as a reader would."""

import re

import pandas as pd


def conclusions(rules, row):
    """Return the conclusion of each rule that a row meets. Its columns' names are identifiers."""
    values = {name: float("nan") if pd.isna(value) else value for name, value in row.items()}
    found = []
    for rule in rules.splitlines():
        condition, _, conclusion = rule.removeprefix("if ").rpartition(" then ")
        condition = re.sub(
            r"(\w+) (!=|not in) ('\w*'|{.*?})", r"(\1 == \1 and \1 \2 \3)", condition
        )
        condition = re.sub(r"(\w+) is missing", r"\1 != \1", condition)
        condition = re.sub(r"(\w+) is not missing", r"\1 == \1", condition)
        if eval(condition, {"true": True, "inf": float("inf")}, values):
            found.append(conclusion)
    return found
