"""k-means, LVQ, DBSCAN, HDBSCAN, AGNES and DIANA as they are defined, from every distance."""

import numpy as np


def _squared_distances(X: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return |x − c|² as (n_samples, n_clusters)."""
    return np.stack([np.square(X - c).sum(axis=1) for c in centres.astype(np.float64)], axis=1)


def assign_to_nearest_centre(X: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The assignment step of k-means: return argmin_c |x − centre_c|², and that minimum."""
    squares = _squared_distances(X, centres)
    return squares.argmin(axis=1), squares.min(axis=1)


def lloyd(
    X: np.ndarray, sample_weight: np.ndarray, init: np.ndarray, n_iter: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the centres, labels and inertia after some iterations of Lloyd's algorithm.

    A cluster that is left empty takes the sample that is farthest from its own centre.
    """
    centres = init.astype(X.dtype)
    for _ in range(n_iter):
        labels, squares = assign_to_nearest_centre(X, centres)
        squares[sample_weight == 0] = 0
        empty = np.flatnonzero(np.bincount(labels, sample_weight, len(centres)) == 0)
        farthest = np.argsort(-squares, kind="stable")[: min(len(empty), np.count_nonzero(squares))]
        labels[farthest] = empty[: len(farthest)]
        for c in np.unique(labels[sample_weight > 0]):  # the update step
            centres[c] = np.average(X[labels == c], axis=0, weights=sample_weight[labels == c])
    labels, squares = assign_to_nearest_centre(X, centres)
    return centres, labels, sample_weight @ squares


def greedy_kmeans_plusplus(
    X: np.ndarray, sample_weight: np.ndarray, first: int, candidates: list[np.ndarray]
) -> np.ndarray:
    """Return the first sample and, of each set of candidates, the one of the lowest potential."""
    chosen = [first]
    min_squares = _squared_distances(X, X[[first]])
    for indices in candidates:
        if_chosen = np.minimum(min_squares, _squared_distances(X, X[indices]))
        potentials = sample_weight @ if_chosen
        best = np.argmax(potentials <= potentials.min() * (1 + 1e-12))  # the first of equals
        chosen.append(indices[best])
        min_squares = if_chosen[:, [best]]
    return np.array(chosen)


def mini_batch_step(
    X: np.ndarray, sample_weight: np.ndarray, centres: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Assign the samples, then move each one's centre towards it at the rate w / count."""
    labels, _ = assign_to_nearest_centre(X, centres)
    centres, counts = centres.astype(np.float64), counts.copy()
    for x, weight, c in zip(X, sample_weight, labels, strict=True):
        counts[c] += weight
        centres[c] += weight / counts[c] * (x - centres[c])
    return centres, counts


def mini_batch_kmeans(
    X: np.ndarray, init: np.ndarray, batches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and counts after a step on each batch of indices, from counts of 1."""
    centres, counts = init, np.ones(len(init))
    for batch in batches:
        centres, counts = mini_batch_step(X[batch], np.ones(len(batch)), centres, counts)
    return centres, counts


def lvq(
    X: np.ndarray,
    y: np.ndarray,
    init: np.ndarray,
    labels: np.ndarray,
    learning_rate: float,
    is_decaying: bool,
) -> np.ndarray:
    """Return the prototypes after each sample in turn has attracted or repelled its nearest."""
    prototypes, win_counts = init.astype(np.float64), np.zeros(len(init))
    for x, label in zip(X, y, strict=True):
        p = np.square(x - prototypes).sum(axis=1).argmin()
        eta = 1 / (1 / learning_rate + win_counts[p]) if is_decaying else learning_rate
        prototypes[p] += (eta if labels[p] == label else -eta) * (x - prototypes[p])
        win_counts[p] += 1
    return prototypes


def dbscan(
    distances: np.ndarray, eps: float, min_samples: float, sample_weight: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and which samples are core points.

    A cluster is all that is density-reachable from a core point, and is in no earlier cluster.
    """
    near = distances <= eps
    is_core = near @ (np.ones(len(near)) if sample_weight is None else sample_weight) >= min_samples
    labels = np.full(len(near), -1)
    for seed in np.flatnonzero(is_core):
        if labels[seed] < 0:
            reached = np.arange(len(near)) == seed
            while ((wider := reached | near[reached & is_core].any(axis=0)) != reached).any():
                reached = wider
            labels[reached & (labels < 0)] = labels.max() + 1
    return labels, is_core


def mutual_reachability(distances: np.ndarray, min_samples: int, alpha: float = 1) -> np.ndarray:
    """Return max(core[i], core[j], distance[i, j] / alpha). The diagonal is the core distances."""
    cores = np.sort(distances, axis=1)[:, min_samples - 1]
    return np.maximum(np.maximum.outer(cores, cores), distances / alpha)


def minimax_distances(weights: np.ndarray) -> np.ndarray:
    """Return the heights of single linkage: the least, over all paths, of the heaviest edge."""
    heights = np.where(np.eye(len(weights), dtype=bool), 0, weights)
    for via in range(len(heights)):
        heights = np.minimum(heights, np.maximum.outer(heights[via], heights[via]))
    return heights


def hdbscan(weights: np.ndarray, min_cluster_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest sample of each sample's cluster, or −1, and its probability.

    Edges are removed from the heaviest down, and equal ones at once. The clusters are those of the
    greatest total excess of mass, without the root.
    """
    heights = minimax_distances(weights)
    left_at = np.empty(len(heights))  # the λ at which each sample leaves its last cluster

    def best_of(members: np.ndarray, birth: float) -> tuple[float, list[tuple[np.ndarray, float]]]:
        """Return the best selection in a cluster: its stability, and its (members, death)."""
        stability, large, density = 0.0, [members], birth
        while len(large) == 1:
            (rest,) = large
            inner = heights[np.ix_(rest, rest)]
            density = 1 / inner.max() if inner.max() > 0 else np.inf
            parts = ((inner < inner.max()) | np.eye(len(rest), dtype=bool)).argmax(axis=1)
            is_large = np.bincount(parts) >= min_cluster_size
            large = [rest[parts == part] for part in np.flatnonzero(is_large)]
            left_at[rest] = density
            n_leaving = len(rest) - (len(large[0]) if len(large) == 1 else 0)
            stability += n_leaving * (density - birth)
        below = [best_of(part, density) for part in large]
        total = sum(value for value, _ in below)
        if total > stability or len(members) == len(heights):
            return total, [cluster for _, clusters in below for cluster in clusters]
        return stability, [(members, density)]

    labels, probabilities = np.full(len(heights), -1), np.zeros(len(heights))
    for members, death in best_of(np.arange(len(heights)), 0.0)[1]:
        labels[members] = members[0]
        probabilities[members] = [at / death if at < death else 1 for at in left_at[members]]
    return labels, probabilities


def cluster_distance(distances: np.ndarray, linkage: str, A: list[int], B: list[int]) -> float:
    """Return the distance between two clusters. For Ward, the distances are Euclidean."""
    if linkage != "ward":
        reduce = {"single": np.min, "complete": np.max, "average": np.mean}[linkage]
        return float(reduce(distances[np.ix_(A, B)]))  # type: ignore[operator]
    # A cluster's inertia is the sum of the squared distances of its ordered pairs, over 2·|C|.
    both, a, b = (np.square(distances[np.ix_(C, C)]).sum() / len(C) for C in (A + B, A, B))
    return float(np.sqrt(max(both - a - b, 0)))


def agnes(distances: np.ndarray, linkage: str, connected: np.ndarray | None = None) -> np.ndarray:
    """Return the linkage matrix of always merging the closest pair, of those that are `connected`.

    With a connectivity, Ward's distance is as ever, and the others combine the parts' edges.
    """
    n = len(distances)
    clusters, nodes, matrix = {i: [i] for i in range(n)}, list(range(n)), []
    table = np.where(
        (True if connected is None else connected) & ~np.eye(n, dtype=bool), distances, np.inf
    )
    while len(clusters) > 1:
        a, b = map(int, np.unravel_index(table.argmin(), table.shape))
        A, B = clusters[a], clusters.pop(b)
        matrix.append([*sorted([nodes[a], nodes[b]]), table[a, b], len(A + B)])
        clusters[a], nodes[a] = A + B, n + len(matrix) - 1
        for c, C in clusters.items():
            edges = table[[a, b], c]
            if c == a or np.isinf(edges).all():
                continue
            if connected is None or linkage == "ward":
                new = cluster_distance(distances, linkage, A + B, C)
            elif linkage == "single" or np.isinf(edges).any():
                new = edges.min()
            else:
                new = (
                    edges.max() if linkage == "complete" else edges @ [len(A), len(B)] / len(A + B)
                )
            table[a, c] = table[c, a] = new
        table[b] = table[:, b] = np.inf
    return np.array(matrix).reshape(-1, 4)


def splinter_group(distances: np.ndarray) -> np.ndarray:
    """Return which samples of a cluster join its splinter group."""
    in_splinter = np.arange(len(distances)) == distances.sum(axis=1).argmax()
    while (n_staying := np.count_nonzero(~in_splinter)) > 1:
        to_rest = distances[:, ~in_splinter].sum(axis=1) / (n_staying - 1)
        gains = np.where(in_splinter, 0, to_rest - distances[:, in_splinter].mean(axis=1))
        if gains.max() <= 0:
            break
        in_splinter[gains.argmax()] = True
    return in_splinter


def diana(distances: np.ndarray) -> np.ndarray:
    """Return, for every two samples, the diameter of the cluster whose split parts them."""
    heights, clusters = np.zeros(distances.shape), [np.arange(len(distances))]
    while clusters:
        if len(rows := clusters.pop()) > 1:
            inner = distances[np.ix_(rows, rows)]
            in_splinter = splinter_group(inner)
            heights[np.ix_(rows[in_splinter], rows[~in_splinter])] = inner.max()
            clusters += [rows[in_splinter], rows[~in_splinter]]
    return heights + heights.T


def cophenetic(matrix: np.ndarray) -> np.ndarray:
    """Return, for every two samples, the height at which a linkage matrix joins them."""
    members = [[i] for i in range(len(matrix) + 1)]
    heights = np.zeros((len(members), len(members)))
    for a, b, height, _ in matrix:
        heights[np.ix_(members[int(a)], members[int(b)])] = height
        members.append(members[int(a)] + members[int(b)])
    return heights + heights.T
