import warnings

import pytest
from sklearn.exceptions import ConvergenceWarning


@pytest.fixture(autouse=True)
def few_epochs_are_enough():
    warnings.simplefilter("ignore", ConvergenceWarning)
