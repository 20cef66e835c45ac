"""The generated data of the benchmarks and the race."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer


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


def table(n_rows, n_columns, classes=True, dtype=np.float64, seed=0):
    """Return standard normal X and y = X·w/√d + sin 2x₀ + x₁·x₂ + noise, or whether y > 0."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns), dtype)
    w = random.standard_normal(n_columns, dtype) / n_columns**0.5
    y = X @ w + np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.standard_normal(n_rows)
    return X, (y > 0).astype(np.int64) if classes else y


def split_table(n_rows, n_held=20_000, n_columns=32):
    """Return `table` in float32, with rows that are held out: X, y, X_test, y_test."""
    X, y = table(n_rows + n_held, n_columns, dtype=np.float32)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def graded(values, qid):
    """Return grades from 0 to 4 by the values' ranks in their queries. Half the rows get 0."""
    order = np.lexsort([values, qid])
    sizes = np.bincount(qid)
    fractions = np.empty(len(qid))
    fractions[order] = (np.arange(len(qid)) + 1 - sizes.cumsum()[qid[order]]) / sizes[qid[order]]
    return np.searchsorted([-0.5, -0.25, -0.1, -0.03], fractions)


def split_queries(X, y, qid, seed):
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
    return split_queries(X, graded(values + random.normal(size=n_rows), qid), qid, seed)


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


def tokens(words):
    """Return a dict of seven features for each word of a sentence."""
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


def tagged_symbols(n_sequences, length=20):
    """Return sequences of tokens that hint at one of 17 labels, and those labels."""
    random = np.random.default_rng(0)
    labels = random.integers(1, 4, (n_sequences, length)).cumsum(axis=1) % 17
    words = (
        random.zipf(1.3, labels.shape) % 2000 * 17 + labels + random.integers(3, size=labels.shape)
    )
    return [tokens(list(map(str, line))) for line in words.tolist()], labels.astype(str).tolist()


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
    """Return classes, and guesses of which 80% are copies. `n_classes=0` gives scores of two."""
    random = np.random.default_rng(0)
    true, other = random.integers(max(2, n_classes), size=(2, n_rows))
    if n_classes == 0:
        return true, random.normal(true)
    return true, np.where(random.random(n_rows) < 0.8, true, other)


def two_workers(*arrays):
    """Return the client of two one-thread workers here, and the arrays in their memory."""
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
