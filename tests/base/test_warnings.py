import numpy as np
import pytest
from sklearn.exceptions import DataConversionWarning
from sklearn.pipeline import make_pipeline

from fastml.naive_bayes import GaussianNB

X = np.arange(12.0).reshape(6, 2)


@pytest.mark.parametrize("model", [GaussianNB(), make_pipeline(GaussianNB())])
def test_a_warning_points_at_the_line_that_called_fit(model):
    with pytest.warns(DataConversionWarning) as caught:
        model.fit(X, np.arange(6)[:, None] % 2)
    assert [warning.filename for warning in caught] == [__file__]
