"""MiniSom behind fastml's names, with its own schedules that end at the same σ."""

from minisom import MiniSom


class SelfOrganizingMap:
    def __init__(self, shape, n_epochs, final_sigma, random_state):
        assert final_sigma == 1
        self.shape, self.n_epochs, self.seed = shape, n_epochs, random_state

    def fit(self, X):
        schedules = {
            "decay_function": "linear_decay_to_zero",
            "sigma_decay_function": "linear_decay_to_one",
        }
        som = MiniSom(
            *self.shape, X.shape[1], max(self.shape) / 2, random_seed=self.seed, **schedules
        )
        som.random_weights_init(X)
        som.train(X, self.n_epochs * len(X), random_order=True)
        return som
