"""The examples of `docs/exporting.md` that need other libraries, which are fenced as `py`."""

import re

import pytest

from tests.processes import ROOT

PAGE = (ROOT / "docs" / "exporting.md").read_text("utf-8")
EXAMPLES = re.findall(r"^```py\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_code_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    exec(code, {})
