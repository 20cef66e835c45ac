"""From a frame with text and missing values to what the model learned, and why it flags one row."""

import numpy as np
import pandas as pd
from matplotlib import pyplot

from fastml import plot
from fastml.ensemble import HistGradientBoostingClassifier
from fastml.inspection import PartialDependenceDisplay, permutation_importance, shap_values
from fastml.model_selection import train_test_split

# Made-up subscribers. New ones and those on monthly plans leave, and their age plays no part.
random, n = np.random.default_rng(0), 20_000
plan, months = random.choice(["monthly", "yearly", "family"], n), random.integers(1, 73, n)
calls, age = random.poisson(1.5, n), random.normal(45, 12, n).round()
risk = 1.2 * (plan == "monthly") + 2.5 * np.exp(-months / 12) + 0.4 * calls - 3
has_left = risk + random.logistic(size=n) > 0
subscribers = pd.DataFrame({"plan": plan, "months": months, "support calls": calls, "age": age})
subscribers["support calls"] = subscribers["support calls"].mask(random.random(n) < 0.1)

X, X_test, y, y_test = train_test_split(subscribers, has_left, random_state=0)
model = HistGradientBoostingClassifier(random_state=0).fit(X, y)

importances = permutation_importance(model, X_test, y_test, scoring="roc_auc", random_state=0)
print(pd.Series(importances.importances_mean, X.columns).round(3).to_string())
explanation = shap_values(model, X_test)
most_at_risk = model.decision_function(X_test).argmax()

_, axes = pyplot.subplots(2, 2, figsize=(12, 7.5), layout="constrained")
plot.importances(importances, ax=axes[0, 0])
plot.shap_summary(explanation, ax=axes[0, 1])
PartialDependenceDisplay.from_estimator(model, X_test, ["months"], ax=[axes[1, 0]])
plot.shap_waterfall(explanation[most_at_risk], ax=axes[1, 1])
pyplot.savefig("explaining.png")
