"""The data of the benchmarks and the race. Real data sets come from the folder `FASTML_DATA`."""

import csv
import gzip
import os
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer

# Where Debian's package dataset-fashion-mnist puts its files, unless they are in `FASTML_DATA`.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


class MissingDataError(NotImplementedError):
    """A data set is not on this machine. asv skips a benchmark that raises this."""


def blobs(n_rows, n_columns, n_clusters=64, spread=2.0, dtype=np.float64):
    """Return Gaussian clusters of unit variance, whose centres have this spread, and labels."""
    random = np.random.default_rng(0)
    centres = random.normal(0, spread, (n_clusters, n_columns)).astype(dtype)
    labels = random.integers(n_clusters, size=n_rows)
    X = random.standard_normal((n_rows, n_columns), dtype)
    for start in range(0, n_rows, 10_000):  # in pieces, to leave the peak of memory to the model
        X[start : start + 10_000] += centres[labels[start : start + 10_000]]
    return X, labels


def towns(n_rows, n_clusters=200, side=100):
    """Return points of the plane, in clusters of unit variance that are spread over a square."""
    random = np.random.default_rng(0)
    centres, X = random.uniform(0, side, (n_clusters, 2)), random.standard_normal((n_rows, 2))
    for start in range(0, n_rows, 10_000):
        rows = X[start : start + 10_000]
        rows += centres[random.integers(n_clusters, size=len(rows))]
    return X


def data_file(name, *other_folders):
    """Return the path of a data set."""
    for folder in filter(None, [os.environ.get("FASTML_DATA"), *other_folders]):
        if Path(folder, name).exists():
            return Path(folder, name)
    raise MissingDataError(f"{name} is not in FASTML_DATA")


def real_frame(name):
    """Return a table as it is, with its text and missing values, shuffled and split 80/20."""
    import pandas as pd  # only the race needs it

    X = pd.read_csv(data_file(f"{name}.csv.gz"), na_values="?", keep_default_na=False)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    X, n = X.sample(frac=1, random_state=0), len(X) * 4 // 5
    y = X.pop(X.columns[-1]).to_numpy()
    return X[:n], y[:n], X[n:], y[n:]


def text_frame(name, n_copies=1):
    """Return copies of a table's training rows, with its text in columns of strings, and y."""
    import pandas as pd  # only the race needs it

    X, y, *_ = real_frame(name)
    X = X.astype(dict.fromkeys(X.select_dtypes("category"), "str"))
    return pd.concat([X] * n_copies, ignore_index=True), np.tile(y, n_copies)


def raw_table(name, classes=True):
    """Return a numeric table in its own units, shuffled and split 80/20: X, y, X_test, y_test."""
    cells = np.loadtxt(data_file(f"{name}.csv.gz"), str, delimiter=",", skiprows=1)
    cells = np.random.default_rng(0).permutation(cells)
    X, y = cells[:, :-1].astype(float), np.unique(cells[:, -1], return_inverse=True)[1]
    y = y if classes else cells[:, -1].astype(float)
    n = len(X) * 4 // 5
    return X[:n], y[:n], X[n:], y[n:]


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


def table(n_rows, n_columns, classes=True, dtype=np.float64, seed=0):
    """Return standard normal X and y = X·w/√d + sin 2x₀ + x₁·x₂ + noise, or whether y > 0."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns), dtype)
    w = random.standard_normal(n_columns, dtype) / n_columns**0.5
    y = X @ w + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.standard_normal(n_rows)
    return X, (y > 0).astype(np.int64) if classes else y


def _graded(values, qid):
    """Return grades from 0 to 4 by the values' ranks in their queries. Half the rows get 0."""
    order = np.lexsort([values, qid])
    sizes = np.bincount(qid)
    fractions = np.empty(len(qid))
    fractions[order] = (np.arange(len(qid)) + 1 - sizes.cumsum()[qid[order]]) / sizes[qid[order]]
    return np.searchsorted([-0.5, -0.25, -0.1, -0.03], fractions)


def _split_queries(X, y, qid, seed):
    """Return (X, y, qid) of 80% of the queries and of the rest, with a query's rows adjacent."""
    is_held = np.random.default_rng(seed).random(qid.max() + 1) < 0.2
    rows = qid.argsort(kind="stable")
    parts = rows[~is_held[qid[rows]]], rows[is_held[qid[rows]]]
    return [(X.take(part, axis=0), y[part], qid[part]) for part in parts]


def queries(n_rows, n_columns=50, seed=0):
    """Return `table` as queries of about 100 rows, graded with noise, for training and testing."""
    random = np.random.default_rng(0)
    X, values = table(n_rows, n_columns, classes=False, dtype=np.float32)
    sizes = random.lognormal(0, 0.6, n_rows // 100)
    qid = random.choice(len(sizes), n_rows, p=sizes / sizes.sum())
    return _split_queries(X, _graded(values + random.normal(size=n_rows), qid), qid, seed)


def real_queries(name, steps, seed=0):
    """Return a table as queries of the rows that agree in some columns, graded by the target.

    `steps` has those columns, with the step to which each is rounded, or None.
    """
    import pandas as pd  # only the race needs it

    X, y, X_test, y_test = real_frame(name)
    X, y = pd.concat([X, X_test]), np.append(y, y_test)
    keys = [X[column] if step is None else X[column] // step for column, step in steps.items()]
    qid = X.groupby(keys, observed=True).ngroup().to_numpy()
    return _split_queries(X, _graded(y, qid), qid, seed)


def sms_spam():
    """Return TF-IDF rows of text messages, shuffled and split 80/20: X, y, X_test, y_test."""
    with gzip.open(data_file("sms_spam.csv.gz"), "rt", encoding="utf-8", newline="") as file:
        _, *lines = csv.reader(file)
    texts, labels = np.random.default_rng(0).permutation(lines).T
    X, y, n = TfidfVectorizer().fit_transform(texts), labels == "spam", len(lines) * 4 // 5
    return X[:n], y[:n], X[n:], y[n:]


def hidden_chain(n_sequences, length, n_states, n_symbols=64, n_columns=8):
    """Return symbols, Gaussian rows and the lengths, from states that last about five steps."""
    random, n_steps = np.random.default_rng(0), n_sequences * length
    states = random.integers(n_states, size=n_steps)[np.cumsum(random.random(n_steps) < 0.2)]
    favourites = random.integers(n_symbols, size=(n_states, 32))
    symbols = favourites[states, random.integers(32, size=n_steps)][:, None]
    rows = random.normal(0, 1, (n_states, n_columns))[states]
    rows += random.standard_normal(rows.shape)
    return symbols, rows, np.full(n_sequences, length)


def started_hmm(kind, n_states, X, **settings):
    """Return a model of symbols or of rows, with the same random start in any library."""
    random, model = np.random.default_rng(1), kind(n_states, init_params="", **settings)
    model.startprob_ = np.full(n_states, 1 / n_states)
    model.transmat_ = (np.eye(n_states) + random.dirichlet(np.ones(n_states), n_states)) / 2
    if X.dtype.kind == "i":
        model.emissionprob_ = random.dirichlet(np.ones(X.max() + 1), n_states)
    else:
        model.means_ = X[random.choice(len(X), n_states, replace=False)]
        model.covars_ = np.ones(model.means_.shape)
    return model


def _tokens(words):
    lower = ["<s>", *(word.lower() for word in words), "</s>"]
    return [
        {
            "word": lower[i + 1],
            "suffix3": lower[i + 1][-3:],
            "suffix2": lower[i + 1][-2:],
            "is_title": word.istitle(),
            "is_digit": word.isdigit(),
            "previous": lower[i],
            "next": lower[i + 2],
        }
        for i, word in enumerate(words)
    ]


def tagged_english():
    """Return sentences as dicts of seven features, and parts of speech: X, y, X_test, y_test."""
    found = []
    for part in ("train", "test"):
        with gzip.open(data_file(f"ud_english_ewt_{part}.txt.gz"), "rt", encoding="utf-8") as file:
            blocks = file.read().strip().split("\n\n")
        sentences = [[line.split("\t") for line in block.split("\n")] for block in blocks]
        found.append([_tokens([word for word, _ in pairs]) for pairs in sentences])
        found.append([[tag for _, tag in pairs] for pairs in sentences])
    return found


def tagged_symbols(n_sequences, length=20):
    """Return sequences of tokens that hint at one of 17 labels, and those labels."""
    random = np.random.default_rng(0)
    labels = random.integers(1, 4, (n_sequences, length)).cumsum(axis=1) % 17
    words = (
        random.zipf(1.3, labels.shape) % 2000 * 17 + labels + random.integers(3, size=labels.shape)
    )
    return [_tokens(list(map(str, line))) for line in words.tolist()], labels.astype(str).tolist()


def word_counts(n_rows, n_words=50_000, n_classes=20, length=100):
    """Return sparse counts of words, of which a few are common and some hint at the class."""
    random = np.random.default_rng(0)
    labels = random.integers(n_classes, size=n_rows)
    ranks = n_words ** random.random((n_rows, length))
    words = (
        ranks.astype(int) + 997 * labels[:, None] * (random.random(ranks.shape) < 0.05)
    ) % n_words
    places = np.repeat(np.arange(n_rows, dtype=np.int32), length), words.ravel().astype(np.int32)
    return sparse.csr_array((np.ones(words.size), places), (n_rows, n_words)), labels


def weighted_texts(n_rows=50_000, n_held=10_000):
    """Return TF-IDF rows of generated texts in two classes: X, y, X_test, y_test."""
    counts, y = word_counts(n_rows + n_held, n_words=100_000, n_classes=2)
    X = sparse.csr_matrix(TfidfTransformer().fit_transform(counts))
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def bif_file(name):
    """Return the path of a network from bnlearn's repository."""
    return data_file(f"bif/{name}.bif.gz")


def spirals(n_points):
    """Return Lang and Witbrock's two spirals, of three turns each."""
    turns = np.linspace(0, 3, n_points)
    arm = (6.5 - 2 * turns) * np.exp(2j * np.pi * turns)
    return np.r_[arm, -arm].view(float).reshape(-1, 2), np.repeat([0, 1], n_points)


def delayed_recall(n_sequences, seed, length=30, delay=5):
    """Return one of four symbols at each step, the symbol `delay` steps before, and the lengths."""
    symbols = np.random.default_rng(seed).integers(4, size=(n_sequences, length))
    earlier = np.pad(symbols, [(0, 0), (delay, 0)])[:, :length]
    return np.eye(4)[symbols.ravel()], earlier.ravel(), [length] * n_sequences


def noisy_patterns(n_rows, n_columns):
    """Return copies of ten binary patterns, with one bit in fifty flipped."""
    random = np.random.default_rng(0)
    rows = random.integers(2, size=(10, n_columns))[random.integers(10, size=n_rows)]
    return 1.0 * (rows ^ (random.random(rows.shape) < 0.02))


def rare_table(n_rows, n_columns):
    """Return `table`, where only the top tenth of the targets are positive."""
    X, y = table(n_rows, n_columns, classes=False)
    return X, (y > np.quantile(y, 0.9)).astype(int)


def predictions(n_rows, n_classes):
    """Return classes, and noisy scores of two classes or else guesses, of which 80% are copies."""
    random = np.random.default_rng(0)
    true, other = random.integers(max(2, n_classes), size=(2, n_rows))
    return true, np.where(random.random(n_rows) < 0.8, true, other) if n_classes else random.normal(
        true
    )


def two_workers(*arrays):
    """Return the client of two one-thread workers on this machine, and the arrays in their
    memory.
    """
    import dask.array
    from distributed import Client, wait

    client = Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=40
    )
    workers, spread = [*client.nthreads()] * 2, []
    for array in arrays:
        parts = np.array_split(array, len(workers))
        sent = [
            client.scatter(part, worker, hash=False)
            for part, worker in zip(parts, workers, strict=True)
        ]
        chunks = [
            dask.array.from_delayed(own, part.shape, part.dtype)
            for own, part in zip(sent, parts, strict=True)
        ]
        spread.append(dask.array.concatenate(chunks).persist())
    wait(spread)
    return client, *spread
