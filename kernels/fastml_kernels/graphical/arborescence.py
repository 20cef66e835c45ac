"""The maximum spanning arborescence of a directed graph, by the Chu-Liu-Edmonds algorithm.

Each node takes its heaviest incoming edge. Where those edges form a cycle, the cycle is contracted
into one new node, in which an incoming edge weighs what it gains over the edge that it would
replace. At the end the cycles are expanded again, the last one first.

Node 0 is an artificial root, and variable v is node v + 1. The root's children are the variables
with no parent, so the result is a forest. The contracted cycles are the nodes after those.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.threads import check_interrupt

ROOT = 0


class _Edge(NamedTuple):
    """An edge between two of the original nodes."""

    source: int
    target: int


def _contract_cycles(weights: Floats, root_weights: Floats) -> tuple[dict[int, _Edge], list[int]]:
    """Return each node's best incoming edge, and the cycle that it was merged into, or −1."""
    n = len(weights)
    # For each current node and each original source: the best edge's weight, and where it ends.
    incoming = {v + 1: np.append(root_weights[v], weights[v]) for v in range(n)}
    targets = {v + 1: np.full(n + 1, v + 1) for v in range(n)}
    current_node = np.arange(n + 1)  # the outermost cycle that holds each original node
    merged_into = [-1] * (n + 1)
    best_edges: dict[int, _Edge] = {}
    connected_to_root = {ROOT}

    def contract(cycle: list[int]) -> int:
        new_node = len(merged_into)
        member_weights = np.array([incoming.pop(member) for member in cycle])
        member_targets = np.array([targets.pop(member) for member in cycle])
        incoming[new_node] = member_weights.max(axis=0)
        targets[new_node] = member_targets[member_weights.argmax(axis=0), np.arange(n + 1)]
        current_node[np.isin(current_node, cycle)] = new_node
        merged_into.append(-1)
        for member in cycle:
            merged_into[member] = new_node
        return new_node

    for start in range(1, n + 1):
        check_interrupt()
        path = [int(current_node[start])]  # follows the best edges backwards, towards the root
        while path[-1] not in connected_to_root:
            node = path[-1]
            incoming[node][current_node == node] = -np.inf
            source = int(incoming[node].argmax())
            best_edges[node] = _Edge(source, int(targets[node][source]))
            incoming[node] -= incoming[node][source]
            predecessor = int(current_node[source])
            if predecessor in path:
                cycle_start = path.index(predecessor)
                predecessor = contract(path[cycle_start:])
                del path[cycle_start:]
            path.append(predecessor)
        connected_to_root.update(path)
    return best_edges, merged_into


def maximum_spanning_arborescence(weights: Floats, root_weights: Floats) -> Ints:
    """Return each variable's parent, or −1, in the directed forest of the greatest total weight.

    A child adds `weights[child, parent]`, or `root_weights[child]` if it has no parent. −∞ forbids
    either, but some forest must be possible. Ties go to no parent, and then to the lowest one.
    """
    best_edges, merged_into = _contract_cycles(weights, root_weights)
    parents = np.empty(len(weights), int)
    replaced = set()
    for node in range(len(merged_into) - 1, ROOT, -1):
        if node in replaced:
            continue
        source, target = best_edges[node]
        parents[target - 1] = source - 1
        while target != node:  # an edge into a cycle replaces the cycle's own edge into that node
            replaced.add(target)
            target = merged_into[target]
    return parents
