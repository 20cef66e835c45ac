from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """A convex model must converge. The others' settings are tiny, or the rows not separable."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
            action = "error" if getattr(case, "converges", False) else "ignore"
            item.add_marker(
                pytest.mark.filterwarnings(f"{action}::sklearn.exceptions.ConvergenceWarning")
            )
