"""Boosting's held-out quality beside LightGBM's, as means over random 80/20 splits.

    python -m asv_bench.quality.boosting [TABLE ...] [--splits 10] [--cache FILE]

Both grow 100 rounds of 31 leaves on 255 bins, on one thread. The difference is fastml's score less
LightGBM's on the same split, with the standard error of its mean. A table named as in
"generated-100000" is the race's generated one, with so many rows and a new seed for each split.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import log_loss

from asv_bench.benchmarks._data import table
from asv_bench.benchmarks._real_data import real_frame, sms_spam
from asv_bench.race.peers import lightgbm
from fastml import ensemble

CLASSIFICATION = ["adult", "magic", "letter", "covertype_part", "shuttle", "sms_spam"]
REGRESSION = ["california_housing", "diamonds"]
# Each split of these tables takes a sample of their rows, because a round has seven trees.
SAMPLED_ROWS = {"covertype_part": 20_000, "shuttle": 20_000}
N_GENERATED_TEST_ROWS = 100_000


def real_rows(name):
    """Return all the rows of a real table, as a frame or a sparse matrix, and their targets."""
    X, y, X_test, y_test = sms_spam() if name == "sms_spam" else real_frame(name)
    X = sparse.vstack([X, X_test], "csr") if sparse.issparse(X) else pd.concat([X, X_test])
    y = np.append(y, y_test)
    return X, y if name in REGRESSION else np.unique(y, return_inverse=True)[1]


def splits(name, n_splits):
    """Yield X, y, X_test and y_test for each split. Every class is among the training rows."""
    if name.startswith("generated-"):
        n_rows = int(name.partition("-")[2])
        for seed in range(n_splits):
            X, y = table(n_rows + N_GENERATED_TEST_ROWS, 28, dtype=np.float32, seed=seed)
            yield X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]
        return
    X, y = real_rows(name)
    by_position = getattr(X, "iloc", X)
    for seed in range(n_splits):
        rows = np.random.default_rng(seed).permutation(len(y))
        if name in CLASSIFICATION:
            firsts = np.unique(y[rows], return_index=True)[1]
            rows = np.append(rows[firsts], np.delete(rows, firsts))
        rows = rows[: SAMPLED_ROWS.get(name)]
        train, test = np.split(rows, [len(rows) * 4 // 5])
        yield by_position[train], y[train], by_position[test], y[test]


def scores(models, name, X, y, X_test, y_test):
    """Return the held-out scores of one library, whose classes `models` has."""
    kind = "Regressor" if name in REGRESSION else "Classifier"
    model = getattr(models, f"HistGradientBoosting{kind}")(early_stopping=False)
    model.set_params(n_jobs=1, random_state=0).fit(X, y)
    if name in REGRESSION:
        return {"RMSE": float(np.sqrt(np.mean(np.square(model.predict(X_test) - y_test))))}
    probabilities = model.predict_proba(X_test)
    return {
        "log loss": log_loss(y_test, probabilities, labels=model.classes_),
        "accuracy": float(np.mean(probabilities.argmax(axis=1) == y_test)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tables", nargs="*", default=CLASSIFICATION + REGRESSION)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps LightGBM's scores")
    options = parser.parse_args()

    has_cache = options.cache and options.cache.exists()
    known = json.loads(options.cache.read_text()) if has_cache else {}
    print("| Table | Metric | fastml | LightGBM | Difference |\n|---|---|---|---|---|")
    for name in options.tables:
        ours, theirs = [], []
        for index, split in enumerate(splits(name, options.splits)):
            key = f"{name} {index}"
            if key not in known:
                known[key] = scores(lightgbm, name, *split)
                if options.cache:
                    options.cache.write_text(json.dumps(known))
            theirs.append(known[key])
            ours.append(scores(ensemble, name, *split))
        for metric in ours[0]:
            own, peer = (np.array([each[metric] for each in side]) for side in (ours, theirs))
            peer_error, error = np.std([peer, own - peer], axis=1, ddof=1) / np.sqrt(len(own))
            print(
                f"| {name} | {metric} | {own.mean():.5g} | {peer.mean():.5g} ± {peer_error:.2g} "
                f"| {np.mean(own - peer):+.2g} ± {error:.2g} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
