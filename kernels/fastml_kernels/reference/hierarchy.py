"""AGNES and DIANA by their definitions: a distance between clusters comes from their rows."""

import numpy as np


def between(distances: np.ndarray, linkage: str, A: list[int], B: list[int]) -> float:
    """Return the distance between two clusters. For Ward, the distances are Euclidean."""
    if linkage != "ward":
        pick = {"single": np.min, "complete": np.max, "average": np.mean}[linkage]
        return float(pick(distances[np.ix_(A, B)]))  # type: ignore[operator]
    # A cluster's squares about its centroid are those of all its ordered pairs over 2·|C|.
    both, a, b = (np.square(distances[np.ix_(C, C)]).sum() / len(C) for C in (A + B, A, B))
    return float(np.sqrt(max(both - a - b, 0)))


def agnes(distances: np.ndarray, linkage: str, linked: np.ndarray | None = None) -> np.ndarray:
    """Return the linkage matrix of always merging the closest pair, of those that are `linked`.

    Under links, Ward's distance is as ever, and the others combine those of the parts' links.
    """
    n = len(distances)
    clusters, nodes, matrix = {i: [i] for i in range(n)}, list(range(n)), []
    table = np.where(
        (True if linked is None else linked) & ~np.eye(n, dtype=bool), distances, np.inf
    )
    while len(clusters) > 1:
        a, b = map(int, np.unravel_index(table.argmin(), table.shape))
        A, B = clusters[a], clusters.pop(b)
        matrix.append([*sorted([nodes[a], nodes[b]]), table[a, b], len(A + B)])
        clusters[a], nodes[a] = A + B, n + len(matrix) - 1
        for c, C in clusters.items():
            links = table[[a, b], c]
            if c == a or np.isinf(links).all():
                continue
            if linked is None or linkage == "ward":
                new = between(distances, linkage, A + B, C)
            elif linkage == "single" or np.isinf(links).any():
                new = links.min()
            else:
                new = (
                    links.max() if linkage == "complete" else links @ [len(A), len(B)] / len(A + B)
                )
            table[a, c] = table[c, a] = new
        table[b] = table[:, b] = np.inf
    return np.array(matrix).reshape(-1, 4)


def splinter(distances: np.ndarray) -> np.ndarray:
    """Return which rows of a cluster leave it."""
    leaves = np.arange(len(distances)) == distances.sum(axis=1).argmax()
    while (n_staying := np.count_nonzero(~leaves)) > 1:
        to_rest = distances[:, ~leaves].sum(axis=1) / (n_staying - 1)
        gains = np.where(leaves, 0, to_rest - distances[:, leaves].mean(axis=1))
        if gains.max() <= 0:
            break
        leaves[gains.argmax()] = True
    return leaves


def diana(distances: np.ndarray) -> np.ndarray:
    """Return, for every two rows, the diameter of the cluster whose split parts them."""
    parted, clusters = np.zeros(distances.shape), [np.arange(len(distances))]
    while clusters:
        if len(rows := clusters.pop()) > 1:
            inner = distances[np.ix_(rows, rows)]
            leaves = splinter(inner)
            parted[np.ix_(rows[leaves], rows[~leaves])] = inner.max()
            clusters += [rows[leaves], rows[~leaves]]
    return parted + parted.T


def cophenetic(matrix: np.ndarray) -> np.ndarray:
    """Return, for every two rows, the height at which a linkage matrix joins them."""
    members = [[i] for i in range(len(matrix) + 1)]
    heights = np.zeros((len(members), len(members)))
    for a, b, height, _ in matrix:
        heights[np.ix_(members[int(a)], members[int(b)])] = height
        members.append(members[int(a)] + members[int(b)])
    return heights + heights.T
