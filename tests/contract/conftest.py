from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    """The contract's samples are not chosen to be separable, and its settings are tiny."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(
                pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
            )
