"""A whole tabular project, written for scikit-learn. The race runs it with and without fastml.

python project.py adult.csv.gz
python -m fastml project.py adult.csv.gz
"""

import sys

import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

SEARCHES = {
    "logistic": (LogisticRegression(max_iter=1000), {"model__C": [0.01, 0.1, 1, 10]}),
    "forest": (
        RandomForestClassifier(random_state=0),
        {"model__n_estimators": [50, 100], "model__min_samples_leaf": [2, 8]},
    ),
    "boosting": (
        HistGradientBoostingClassifier(random_state=0),
        {"model__learning_rate": [0.05, 0.1], "model__max_leaf_nodes": [15, 31]},
    ),
}


def preparation():
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    text = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return ColumnTransformer(
        [
            ("numbers", numbers, make_column_selector(dtype_include="number")),
            ("text", text, make_column_selector(dtype_exclude="number")),
        ]
    )


def main(path):
    X = pd.read_csv(path, na_values="?", keep_default_na=False)
    y = X.pop("target")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)

    searches = []
    for name, (model, grid) in SEARCHES.items():
        pipeline = Pipeline([("prepare", preparation()), ("model", model)])
        searches.append(GridSearchCV(pipeline, grid, scoring="roc_auc", n_jobs=-1).fit(X, y))
        print(name, searches[-1].best_params_, f"{searches[-1].best_score_:.4f}")
    best = max(searches, key=lambda search: search.best_score_).best_estimator_

    calibrated = CalibratedClassifierCV(best, method="isotonic", n_jobs=-1).fit(X, y)
    importances = permutation_importance(
        best, X_test, y_test, scoring="roc_auc", n_jobs=-1, random_state=0
    )
    print("most important:", X.columns[importances.importances_mean.argmax()])
    print("held-out AUC:", roc_auc_score(y_test, calibrated.predict_proba(X_test)[:, 1]))


if __name__ == "__main__":
    main(sys.argv[1])
