"""What is measured of every estimator."""

import abc
import warnings

from sklearn.exceptions import ConvergenceWarning


class Suite(abc.ABC):
    """Time, peak memory and score, at sizes ten times apart. Compiling is left out."""

    number, rounds, warmup_time = 1, 1, 0
    # The fewest and most samples, and the seconds for them. With only two, asv's confidence
    # intervals are so wide that a doubled time passes as no change.
    repeat = (5, 10, 10.0)

    @abc.abstractmethod
    def prepare(self, *params):
        """Make the data and the model."""

    @abc.abstractmethod
    def run(self):
        """Do the job, and return its result."""

    @abc.abstractmethod
    def score(self, result):
        """Return how good the result is."""

    def setup(self, *params):
        warnings.simplefilter("ignore", ConvergenceWarning)  # jobs run a fixed number of rounds
        self.prepare(self.params[0][0], *params[1:])
        self.run()
        self.prepare(*params)

    def time_run(self, *params):
        self.run()

    def peakmem_run(self, *params):
        self.run()

    def track_score(self, *params):
        return float(self.score(self.run()))


class Held(Suite):
    """A supervised model, which is fitted and then scored on rows that were held out."""

    param_names = ("rows",)
    n_held = 4000

    def split(self, model, X, y):
        self.model, self.held = model, (X[: self.n_held], y[: self.n_held])
        self.training = X[self.n_held :], y[self.n_held :]

    def run(self):
        return self.model.fit(*self.training).score(*self.held)

    def score(self, result):
        return result
