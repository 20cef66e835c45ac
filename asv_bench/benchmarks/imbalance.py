"""One row in ten is of the rare class. Scores are the held-out mean recall of the two."""

from fastml import imbalance, metrics
from fastml.linear_model import LogisticRegression

from ._data import rare_table
from ._suite import Held


class Rare(Held):
    params = ([20_000, 200_000], ["under", "smote", "easy", "risk"])
    param_names = ("rows", "method")

    def prepare(self, n_rows, name):
        model = {
            "under": imbalance.RandomUnderSampler(random_state=0),
            "smote": imbalance.SMOTE(random_state=0),
            "easy": imbalance.EasyEnsembleClassifier(random_state=0),
            "risk": imbalance.MinimumRiskClassifier(priors="uniform"),
        }[name]
        self.split(model, *rare_table(n_rows, 32))

    def run(self):
        if hasattr(self.model, "fit_resample"):
            return LogisticRegression().fit(*self.model.fit_resample(*self.training))
        return self.model.fit(*self.training)

    def score(self, model):
        return metrics.recall_score(self.held[1], model.predict(self.held[0]), average="macro")
