"""From a frame with text, time stamps and missing values to a saved model, with no encoding."""

import numpy as np
import pandas as pd
from matplotlib import pyplot

import fastml
from fastml.ensemble import HistGradientBoostingClassifier
from fastml.model_selection import train_test_split

# Made-up deliveries. The slow carrier is late on long trips, and all get worse with time.
random, n = np.random.default_rng(0), 20_000
carrier, km = random.choice(["bicycle", "van", "post"], n), random.exponential(8, n)
days = random.uniform(0, 365, n)
is_late = km * np.where(carrier == "bicycle", 0.3, 0.05) + days / 200 + random.logistic(size=n) > 3
trips = pd.DataFrame({"carrier": carrier, "km": km, "sent": 1.7e9 + 86_400 * days})
trips.loc[random.random(n) < 0.1, "km"] = np.nan

X, X_test, y, y_test = train_test_split(trips, is_late, random_state=0)
fastml.save(HistGradientBoostingClassifier(random_state=0).fit(X, y), "late.fastml")
model = fastml.load("late.fastml")
probabilities = model.predict_proba(X_test)[:, 1]
print(f"AUC {fastml.metrics.roc_auc_score(y_test, probabilities):.2f} after {model.n_iter_} rounds")

_, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
fastml.plot.training_curves(model, ax=left)
fastml.plot.roc_curve(y_test, probabilities, ax=right)
pyplot.savefig("mixed_table.png")
