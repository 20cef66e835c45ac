"""Each main family, on the photograph, digits, wines and prose that come with scikit-learn."""

import importlib
import re
import time
import warnings
from importlib.resources import files

import numpy as np
from joblib import Parallel, delayed
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

import fastml

QUICK_SECONDS = 0.5


def shifted_digits():
    """Return 1,000 digits moved by a pixel in each direction, and the rest to test on."""
    data = datasets.load_digits()
    images, steps = data.images[:1000] / 16, [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)]
    X = np.vstack([np.roll(images, step, (1, 2)).reshape(-1, 64) for step in steps])
    return X, np.tile(data.target[:1000], len(steps)), data.data[1000:] / 16, data.target[1000:]


def prose():
    """Return the words that describe scikit-learn's data sets."""
    pages = [page for page in files("sklearn.datasets.descr").iterdir() if page.name[-4:] == ".rst"]
    text = " ".join(page.read_text("utf-8") for page in sorted(pages, key=str))
    return re.findall(r"(?<= )[a-z]{2,}(?= )", text)


PHOTOGRAPH = datasets.load_sample_image("china.jpg")
PIXELS = PHOTOGRAPH[::2, ::2].reshape(-1, 3).astype(float)
X, y, X_test, y_test = shifted_digits()
WORDS = prose()


def accuracy(model):
    return f"accuracy {model.fit(X, y).score(X_test, y_test):.3f}"


def colour_error(model):
    return f"error {np.sqrt(model.fit(PIXELS).inertia_ / PIXELS.size):.2f}"


def likelihood(model):
    return f"log-likelihood {model.fit(PIXELS).score(PIXELS):.2f}"


def dark_patches(model):
    return f"{model.fit_predict(np.argwhere(PHOTOGRAPH.max(axis=2) < 60)).max() + 1} patches"


def agreement(model):
    return f"Rand index {fastml.metrics.rand_score(y, model.fit_predict(X)):.3f}"


def variance(model):
    return f"{model.fit(X).explained_variance_ratio_.sum():.1%} of the variance"


# What is done, how it is judged, and the class and settings that both libraries get.
JOBS = [
    ("Reduce a photograph to 64 colours", colour_error, "cluster.KMeans", {"n_clusters": 64}),
    ("Model its colours", likelihood, "mixture.GaussianMixture", {"n_components": 8}),
    ("Find its dark patches", dark_patches, "cluster.DBSCAN", {"eps": 3, "min_samples": 12}),
    ("Group handwritten digits", agreement, "cluster.AgglomerativeClustering", {"n_clusters": 50}),
    ("Compress them", variance, "decomposition.PCA", {"n_components": 16}),
    ("Read them", accuracy, "neighbors.KNeighborsClassifier", {}),
    ("", accuracy, "naive_bayes.MultinomialNB", {}),
    ("", accuracy, "linear_model.LogisticRegression", {}),
    ("", accuracy, "svm.SVC", {}),
    ("", accuracy, "tree.DecisionTreeClassifier", {}),
    ("", accuracy, "ensemble.RandomForestClassifier", {}),
    ("", accuracy, "ensemble.HistGradientBoostingClassifier", {"max_iter": 20}),
    ("", accuracy, "neural_network.MLPClassifier", {"max_iter": 30}),
]


def vowels():
    """A hidden Markov model of two states sorts the letters of English prose"""
    alphabet, letters = np.unique(list(" ".join(WORDS)), return_inverse=True)
    model = fastml.hmm.CategoricalHMM(2, n_iter=300, tol=1e-4, n_init=8, random_state=0)
    states = model.fit(letters[:, None]).emissionprob_.argmax(axis=0)
    return " and ".join(repr("".join(alphabet[states == state])) for state in (0, 1))


def spaces():
    """A conditional random field puts the spaces back between its words"""
    lines, starts = [], []
    for first in range(0, len(WORDS), 8):
        words = WORDS[first : first + 8]
        text = f"^^^{''.join(words)}$$$"
        spans = [(a, b) for a in range(7) for b in range(a + 1, min(a + 4, 7))]
        lines.append(
            [[f"{a}{text[i + a : i + b]}" for a, b in spans] for i in range(len(text) - 6)]
        )
        starts.append([int(i == 0) for word in words for i in range(len(word))])
    model = fastml.crf.CRF(c2=0.1).fit(lines[::2], starts[::2])
    return f"{model.score(lines[1::2], starts[1::2]):.1%} of new letters are placed rightly"


def wines():
    """A Bayesian network finds what tells a wine's cultivar"""
    rows = datasets.load_wine(as_frame=True)
    table = (rows.data > rows.data.median()).assign(cultivar=rows.target)
    return ", ".join(fastml.bayesnet.BayesianNetwork().fit(table).markov_blanket("cultivar"))


def segments():
    """A Markov random field divides the photograph into three regions, from dark to bright"""
    labels = fastml.mrf.PottsSegmenter(3, random_state=0).fit_predict(PHOTOGRAPH)
    return ", ".join(f"{np.mean(labels == region):.0%}" for region in range(3))


STORIES = [vowels, spaces, wines, segments]


def timed(library, job):
    """Return the seconds and the quality of a job. A quick one gets the better of two runs."""
    _, evaluate, path, settings = job
    module, _, name = f"{library}.{path}".rpartition(".")
    model, runs = getattr(importlib.import_module(module), name)(**settings), []
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    while not runs or (len(runs) == 1 and runs[0][0] < QUICK_SECONDS):
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            quality = evaluate(model)  # the network is stopped early on purpose
        runs.append((time.perf_counter() - start, quality))
    return min(runs)


def compile_on_all_cores():
    """Run fastml's part once, untimed, and return what the stories tell."""
    # Neighbours in the list share kernels, so they are kept from compiling at the same moment.
    tasks = [delayed(timed)("fastml", job) for job in JOBS[1::2] + JOBS[::2]]
    tasks += [delayed(story)() for story in STORIES]
    results = Parallel(n_jobs=-1, batch_size=1, return_as="generator")(tasks)
    return list(tqdm(results, "Compiling, if this is the first run", len(tasks)))[len(JOBS) :]


def main():
    endings = compile_on_all_cores()
    print(f"\n{'':33}{'scikit-learn':33}fastml")
    for job in JOBS:
        title, _, path, _ = job
        if title:
            print(title)
        print(f"  {path.partition('.')[2]:31}", end="", flush=True)
        for library in ("sklearn", "fastml"):
            seconds, quality = timed(library, job)
            print(f"{seconds:5.3f} s  {quality:24}", end="", flush=True)
        print()
    for story, ending in zip(STORIES, endings, strict=True):
        print(f"\n{story.__doc__}:\n  {ending}")


if __name__ == "__main__":
    main()
