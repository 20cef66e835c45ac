"""CatBoost under the names and the defaults of fastml's boosters.

Its trees are symmetric, and one tree serves all the classes, so a round learns less than in the
other libraries. It gets the depth that gives as many leaves, and the same learning rate. Before it
is timed, `match_quality` finds the rounds that it needs to come within `SLACK` of fastml's
held-out loss. Categories are one-hot, and rows are not reweighted, which are its quickest ways.
"""

import functools
import math

import catboost

from fastml import ensemble

SLACK = 0.01
# If so many times the others' rounds do not reach the loss, it is timed with those.
MAX_ROUNDS_RATIO = 5


def _with_codes(X):
    """Return X with codes for categories, since none may be missing, and those columns' names."""
    if not hasattr(X, "select_dtypes"):
        return X, None
    names = list(X.select_dtypes("category"))
    return X.assign(**{name: X[name].cat.codes for name in names}), names


class _Booster:
    def __init__(self, kind, fastml_kind, **settings):
        self._fastml = fastml_kind(**settings)
        given = self._fastml.get_params()
        is_sampled = given["subsample"] < 1
        self._kind = kind
        self._settings = {
            "iterations": given["max_iter"],
            "depth": math.ceil(math.log2(given["max_leaf_nodes"])),
            "learning_rate": given["learning_rate"],
            "rsm": given["max_features_per_tree"],
            "bootstrap_type": "Bernoulli" if is_sampled else "No",
            "subsample": given["subsample"] if is_sampled else None,
            "boosting_type": "Plain",
            "leaf_estimation_iterations": 1,  # its default depends on the number of rounds
            "one_hot_max_size": 255,
            "border_count": 254,
            "random_seed": given["random_state"] or 0,
            "allow_writing_files": False,
            "verbose": False,
        }

    def match_quality(self, X, y, X_test, y_test, held_out_loss):
        goal = (1 + SLACK) * held_out_loss(self._fastml.fit(X, y))

        class StopAtGoal:
            def after_iteration(self, info):
                (losses,) = info.metrics["validation"].values()
                return losses[-1] > goal

        self._settings["iterations"] *= MAX_ROUNDS_RATIO
        held_out = (_with_codes(X_test)[0], y_test)
        self.fit(X, y, eval_set=held_out, use_best_model=False, callbacks=[StopAtGoal()])
        self._settings["iterations"] = self._model.tree_count_

    def fit(self, X, y, **options):
        X, categories = _with_codes(X)
        self._model = self._kind(**self._settings).fit(X, y, cat_features=categories, **options)
        return self

    def predict(self, X):
        return self._model.predict(_with_codes(X)[0])

    def predict_proba(self, X):
        return self._model.predict_proba(_with_codes(X)[0])


HistGradientBoostingClassifier = functools.partial(
    _Booster, catboost.CatBoostClassifier, ensemble.HistGradientBoostingClassifier
)
HistGradientBoostingRegressor = functools.partial(
    _Booster, catboost.CatBoostRegressor, ensemble.HistGradientBoostingRegressor
)
