"""fastml's encoders in onnxruntime, on values that the export's own sample lacks."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import clone

import fastml
from fastml.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

ENCODERS = [
    OneHotEncoder(handle_unknown="ignore"),
    OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=2),
    OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, max_categories=3),
    TargetEncoder(),
]


@pytest.mark.parametrize("encoder", ENCODERS)
def test_rare_missing_and_unseen_values(encoder):
    X = pd.DataFrame({"town": list("aabbbcd"), "size": [1, 1, 2, 2, 3, np.nan, np.nan]})
    new = pd.DataFrame({"town": list("dzab"), "size": [np.nan, 3, 7, 1]})
    model = clone(encoder).fit(X, np.arange(7) % 3)
    session = onnxruntime.InferenceSession(fastml.to_onnx(model, X[:4]).SerializeToString())
    (found,) = session.run(None, {name: new[name].to_numpy() for name in new})
    expected = model.transform(new)
    np.testing.assert_allclose(found, expected.toarray() if hasattr(expected, "nnz") else expected)
