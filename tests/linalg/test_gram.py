import numpy as np
import pytest

from fastml.linear_model import Ridge
from fastml_kernels.data import rows
from fastml_kernels.linalg.gram import GramTerms, gram_of


@pytest.mark.parametrize("n_features", [13, 401])
def test_the_bits_depend_on_neither_threads_nor_calls(n_features, monkeypatch, random):
    X, weights = random.normal(size=(3001, n_features)), random.integers(-2, 3, 3001)

    def gram(X, n_jobs):
        source = rows.ArrayRows(X, weights, n_jobs)
        return gram_of(source, X[0], lambda block: GramTerms(block.sample_weight)).symmetric()

    expected = gram(X, 1)
    monkeypatch.setattr(rows, "WORK_PER_CALL", 1)
    np.testing.assert_array_equal(gram(np.asfortranarray(X), 3), expected)


def test_a_row_of_no_weight_is_still_checked(random):
    X = random.normal(size=(20, 3))
    X[4, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        Ridge().fit(X, np.arange(20), sample_weight=np.arange(20) != 4)
