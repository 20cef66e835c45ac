"""A fitted array that the user has replaced is stored as the model reads it."""

import pickle

from fastml.naive_bayes import GaussianNB


def test_a_list_in_place_of_a_fitted_array_survives_pickle():
    model = GaussianNB().fit([[0.0], [1], [4], [5]], [0, 0, 1, 1])
    model.theta_ = [[5], [0]]
    assert pickle.loads(pickle.dumps(model)).theta_.tolist() == [[5.0], [0.0]]
