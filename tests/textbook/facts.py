"""Worked examples from Zhou's *Machine Learning* and Li's *Statistical Learning Methods*.

Rows are numbered from 1, as in the books. Where a book misprints a value, the right one is kept.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

DATASETS, EXAMPLES = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_bytes())
    for name in ("datasets", "examples")
)


class Example:
    def __init__(self, name):
        self.settings, self.expected = EXAMPLES[name]["settings"], EXAMPLES[name]["expected"]
        self.data = data = DATASETS.get(EXAMPLES[name].get("dataset"), {})
        if "columns" in data:
            whole = DATASETS[data["columns_of"]] if "columns_of" in data else data
            self.X = pd.DataFrame(whole["rows"], columns=whole["columns"])[data["columns"]]
            self.y = self.X.pop(data["target"])

    def check(self, name, found):
        value, tolerance = self.expected[name]["value"], self.expected[name]["tol"]
        if tolerance and isinstance(value, dict):
            assert {key: found[key] for key in value} == pytest.approx(value, abs=tolerance), name
        elif tolerance:
            np.testing.assert_allclose(found, value, rtol=0, atol=tolerance, err_msg=name)
        else:
            assert found == value, name
