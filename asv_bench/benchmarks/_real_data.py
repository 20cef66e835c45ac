"""The public data sets of the benchmarks and the race, from the folder `FASTML_DATA`."""

import csv
import gzip
import os
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer

from ._data import graded, split_queries, tokens

# Where Debian's package dataset-fashion-mnist puts its files, unless they are in `FASTML_DATA`.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class MissingDataError(NotImplementedError):
    """A data set is not on this machine. asv skips a benchmark that raises this."""


def data_file(name, *other_folders):
    """Return the path of a data set."""
    for folder in filter(None, [os.environ.get("FASTML_DATA"), *other_folders]):
        if Path(folder, name).exists():
            return Path(folder, name)
    raise MissingDataError(f"{name} is not in FASTML_DATA")


def real_frame(name):
    """Return a table as it is, with its text and missing values, shuffled and split 80/20."""
    import pandas as pd  # most contestants can do without its start-up

    X = pd.read_csv(data_file(f"{name}.csv.gz"), na_values="?", keep_default_na=False)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    X, n = X.sample(frac=1, random_state=0), len(X) * 4 // 5
    y = X.pop(X.columns[-1]).to_numpy()
    return X[:n], y[:n], X[n:], y[n:]


def text_frame(name, n_copies=1):
    """Return copies of a table's training rows, with its text in columns of strings, and y."""
    import pandas as pd  # most contestants can do without its start-up

    X, y, *_ = real_frame(name)
    X = X.astype(dict.fromkeys(X.select_dtypes("category"), "str"))
    return pd.concat([X] * n_copies, ignore_index=True), np.tile(y, n_copies)


def raw_table(name, classes=True):
    """Return a numeric table in its own units, shuffled and split 80/20: X, y, X_test, y_test."""
    path = data_file(f"{name}.csv.gz")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        n_features = file.readline().count(",")
    X = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(n_features))
    labels = np.loadtxt(path, str, delimiter=",", skiprows=1, usecols=n_features)
    y = np.unique(labels, return_inverse=True)[1] if classes else labels.astype(float)
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [len(X) * 4 // 5])
    return X[train], y[train], X[test], y[test]


def real_table(name, classes=True):
    """Return `raw_table`, standardised."""
    X, y, X_test, y_test = raw_table(name, classes)
    whole = np.concatenate([X, X_test])
    mean, scale = whole.mean(axis=0), np.where(whole.std(axis=0) > 0, whole.std(axis=0), 1)
    return (X - mean) / scale, y, (X_test - mean) / scale, y_test


def real_points(name):
    """Return the two coordinates of a set of points, as they are."""
    return np.loadtxt(data_file(f"{name}.csv.gz"), delimiter=",", skiprows=1, usecols=(0, 1))


def fashion_mnist():
    """Return Fashion-MNIST as float32 pixels: X, y, X_test, y_test."""

    def read(name, header):
        content = gzip.decompress(data_file(f"{name}-ubyte.gz", FASHION_MNIST).read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return [
        array
        for part in ("train", "t10k")
        for array in (
            read(f"{part}-images-idx3", 16).reshape(-1, 784).astype(np.float32),
            read(f"{part}-labels-idx1", 8).astype(np.int64),
        )
    ]


def fashion_in_unit_range(n_rows=None):
    X, y, X_test, y_test = fashion_mnist()
    return X[:n_rows] / 255, y[:n_rows], X_test / 255, y_test


def fashion_axes(n_rows):
    """Return Fashion-MNIST's first images on their 50 principal axes, and their classes."""
    X, y, *_ = fashion_in_unit_range(n_rows)
    return PCA(50, svd_solver="covariance_eigh").fit_transform(X), y


def letter(n_rows):
    """Return the first standardised rows of Letter Recognition, and their classes."""
    X, y, *_ = real_table("letter")
    return X[:n_rows], y[:n_rows]


def real_queries(name, steps, seed=0):
    """Return a table as queries of the rows that agree in some columns, graded by the target.

    `steps` has those columns, with the step to which each is rounded, or None.
    """
    import pandas as pd  # most contestants can do without its start-up

    X, y, X_test, y_test = real_frame(name)
    X, y = pd.concat([X, X_test]), np.append(y, y_test)
    keys = [X[column] if step is None else X[column] // step for column, step in steps.items()]
    qid = X.groupby(keys, observed=True).ngroup().to_numpy()
    return split_queries(X, graded(y, qid), qid, seed)


def sms_spam():
    """Return TF-IDF rows of text messages, shuffled and split 80/20: X, y, X_test, y_test."""
    with gzip.open(data_file("sms_spam.csv.gz"), "rt", encoding="utf-8", newline="") as file:
        _, *lines = csv.reader(file)
    texts, labels = np.random.default_rng(0).permutation(lines).T
    X, y, n = TfidfVectorizer().fit_transform(texts), labels == "spam", len(lines) * 4 // 5
    return X[:n], y[:n], X[n:], y[n:]


def tagged_english():
    """Return sentences as dicts of seven features, and parts of speech: X, y, X_test, y_test."""
    found = []
    for part in ("train", "test"):
        with gzip.open(data_file(f"ud_english_ewt_{part}.txt.gz"), "rt", encoding="utf-8") as file:
            blocks = file.read().strip().split("\n\n")
        sentences = [[line.split("\t") for line in block.split("\n")] for block in blocks]
        found.append([tokens([word for word, _ in pairs]) for pairs in sentences])
        found.append([[tag for _, tag in pairs] for pairs in sentences])
    return found


def bif_file(name):
    """Return the path of a network from bnlearn's repository."""
    return data_file(f"bif/{name}.bif.gz")
