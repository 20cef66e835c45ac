"""Train on the photograph and the digits that come with scikit-learn, with both libraries."""

import time

import numpy as np
import sklearn.cluster
import sklearn.neighbors
from sklearn.datasets import load_digits, load_sample_image

import fastml


def palette(library, pixels):
    """Reduce a photograph to 64 colours."""
    model = library.cluster.KMeans(64, random_state=0).fit(pixels)
    return f"colour error {np.sqrt(model.inertia_ / pixels.size):.2f}"


def colours(library, pixels):
    """Guess each pixel's blue from the pixels that are nearest in red, green and position."""
    X = np.column_stack([pixels[:, :2], *np.divmod(np.arange(len(pixels)), 640)])
    model = library.neighbors.KNeighborsRegressor().fit(X[::2], pixels[::2, 2])
    return f"R² {model.score(X[1::2], pixels[1::2, 2]):.4f}"


def digits(library, data):
    """Read handwritten digits, having seen others shifted by a pixel in each direction."""
    X, y, X_test, y_test = data
    model = library.neighbors.KNeighborsClassifier(3).fit(X, y)
    return f"accuracy {model.score(X_test, y_test):.4f}"


def shifted_digits():
    data = load_digits()
    steps = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    X = np.vstack([np.roll(data.images[:1000], step, (1, 2)).reshape(-1, 64) for step in steps])
    return X, np.tile(data.target[:1000], len(steps)), data.data[1000:], data.target[1000:]


def best_of_three(job, library, data):
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        quality = job(library, data)
        runs.append((time.perf_counter() - start, quality))
    return min(runs)


def main():
    pixels = load_sample_image("china.jpg").reshape(-1, 3).astype(np.float64)
    print("Each time is the best of three runs. fastml compiles in its first run ever.")
    for job, data in [(palette, pixels), (colours, pixels), (digits, shifted_digits())]:
        print(f"\n{job.__doc__}")
        theirs, quality = best_of_three(job, sklearn, data)
        print(f"  scikit-learn {theirs:7.3f} s   {quality}")
        ours, quality = best_of_three(job, fastml, data)
        print(f"  fastml       {ours:7.3f} s   {quality}   {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
