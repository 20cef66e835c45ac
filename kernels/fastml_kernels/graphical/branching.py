"""The best directed forest, by the contractions of Chu, Liu and Edmonds."""

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt


def best_branching(gains: Floats, alone: Floats) -> Ints:
    """Return each variable's parent, or −1, such that the total is greatest and there is no cycle.

    A child gains `gains[child, parent]`, or `alone[child]` with none. −∞ forbids either, but some
    forest must be possible. Ties go to no parent, and then to the first.
    """
    n = len(gains)
    # Node 0 is the root, variable v is node v + 1, and each cycle that is contracted is a new node.
    lines = {v + 1: np.append(alone[v], gains[v]) for v in range(n)}
    targets = {v + 1: np.full(n + 1, v + 1) for v in range(n)}
    tops, above = np.arange(n + 1), [-1] * (n + 1)
    chosen: dict[int, tuple[int, int]] = {}
    is_rooted = {0}
    for start in range(1, n + 1):
        check_interrupt()
        path = [int(tops[start])]
        while (node := path[-1]) not in is_rooted:
            lines[node][tops == node] = -np.inf
            source = int(lines[node].argmax())
            chosen[node] = source, int(targets[node][source])
            lines[node] -= lines[node][source]
            if (following := int(tops[source])) in path:
                cycle, following = path[path.index(following) :], len(above)
                del path[-len(cycle) :]
                stacked = np.array([lines.pop(member) for member in cycle])
                entered = np.array([targets.pop(member) for member in cycle])
                lines[following] = stacked.max(axis=0)
                targets[following] = entered[stacked.argmax(axis=0), np.arange(n + 1)]
                tops[np.isin(tops, cycle)] = following
                above.append(-1)
                for member in cycle:
                    above[member] = following
            path.append(following)
        is_rooted.update(path)
    parents, replaced = np.empty(n, int), set()
    for node in range(len(above) - 1, 0, -1):  # an edge into a cycle replaces the cycle's own
        if node not in replaced:
            source, target = chosen[node]
            parents[target - 1] = source - 1
            while target != node:
                replaced.add(target)
                target = above[target]
    return parents
