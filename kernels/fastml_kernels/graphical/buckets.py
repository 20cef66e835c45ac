"""Bucket elimination for one row of evidence after another.

A *term* is a factor or a message, cut down to the variables that the row leaves free. It lies in
the *bucket* of the first of them to go. Going forwards, each bucket's product has its variable
summed out, and is sent on as a message. What stays behind is that variable's distribution given
its neighbours. Going backwards, these give every term's posterior, or one joint assignment.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.streams import uniform

TOTAL, POSTERIORS, DRAW, BEST = range(4)
# A term's first entry, its part of the scopes, and the next term in its bucket.
ENTRY, BEGIN, END, NEXT = range(4)
# For each variable: its bucket's first term, and where its distribution lies among the values.
HEAD, TABLE = range(2)
# The cursor: where the work stands, and the entries of the table that found no room.
ROW, STEP, N_FREE, N_SCOPED, N_VALUES, WANTED = range(6)
# A table has fewer variables than this, since each has at least two states.
MOST_AXES = 64


class Network(NamedTuple):
    """Factor f has the (variable, stride) pairs `scopes[starts[f]:starts[f + 1]]`."""

    sizes: Ints
    order: Ints  # of elimination
    turns: Ints  # each variable's place in it
    entries: Ints  # where each factor's table starts among the values, and where they all end
    starts: Ints
    scopes: Ints


class Room(NamedTuple):
    """Work space. Variable v's message is term v, and the factors' terms follow."""

    cursor: Ints
    free: Ints  # the row's free variables, in order
    buckets: Ints
    terms: Ints
    scopes: Ints
    strides: Ints  # of each variable in the term at hand, else zero
    places: Ints  # of a bucket's entries in one of its terms
    values: Floats  # the factors' logarithms, and then the row's tables
    sums: Floats  # beside the values: the posteriors of factors and messages, times the weights


class Rows(NamedTuple):
    """A state of −1 is free. `DRAW` and `BEST` fill those in."""

    states: Ints
    weights: Floats
    totals: Floats  # out: ln Σ Π factors
    slots: Ints  # where each variable's marginal starts in a line of `marginals`, or −1
    marginals: Floats  # out


@inline
def _file(network: Network, room: Room, term: int) -> bool:
    """Put a term in its bucket, and return whether it has one."""
    own, first = room.terms[term], len(network.order)
    for k in range(own[BEGIN], own[END]):
        first = min(first, network.turns[room.scopes[k, 0]])
    if first == len(network.order):
        return False
    bucket = room.buckets[network.order[first]]
    own[NEXT], bucket[HEAD] = bucket[HEAD], term
    return True


@inline
def _enter(network: Network, room: Room, states: Ints, weight: float) -> float:
    """Cut the factors down to a row, and return the product of those that are constant."""
    n_free, n_scoped, total = 0, 0, 0.0
    for v in network.order:
        if states[v] < 0 and network.sizes[v] == 1:
            states[v] = 0
        room.free[n_free], room.buckets[v, HEAD] = v, -1
        n_free += states[v] < 0
    for f in range(len(network.starts) - 1):
        entry, begin = network.entries[f], n_scoped
        for pair in network.scopes[network.starts[f] : network.starts[f + 1]]:
            entry += max(0, states[pair[0]]) * pair[1]
            room.scopes[n_scoped, 0], room.scopes[n_scoped, 1] = pair[0], pair[1]
            n_scoped += states[pair[0]] < 0
        if n_scoped == begin:
            total += room.values[entry]
            room.sums[entry] += weight
        else:
            term = room.terms[len(states) + f]
            term[ENTRY], term[BEGIN], term[END] = entry, begin, n_scoped
            _file(network, room, len(states) + f)
    cursor = room.cursor
    cursor[N_FREE], cursor[N_SCOPED], cursor[N_VALUES] = n_free, n_scoped, network.entries[-1]
    return total


@subroutine
def _locate(sizes: Ints, room: Room, v: int, term: int) -> int:
    """Write the places of the entries of v's bucket in a term, and count them. v varies slowest."""
    own, message, places, n = room.terms[term], room.terms[v], room.places, 1
    for k in range(own[BEGIN], own[END]):
        room.strides[room.scopes[k, 0]] = room.scopes[k, 1]
    places[0] = own[ENTRY]
    for k in range(message[BEGIN], message[END] + 1):
        u = room.scopes[k, 0] if k < message[END] else v
        for state in range(1, sizes[u]):
            later, step = places[state * n :], state * room.strides[u]
            for i in range(n):
                later[i] = places[i] + step
        n, room.strides[u] = n * sizes[u], 0
    return n


@inline
def _scope(sizes: Ints, room: Room, v: int) -> int:
    """Give v's message the other variables of its bucket, and return its entries."""
    message, term, n = room.terms[v], room.buckets[v, HEAD], 1
    message[BEGIN] = end = room.cursor[N_SCOPED]
    while term >= 0:
        for k in range(room.terms[term, BEGIN], room.terms[term, END]):
            u = room.scopes[k, 0]
            if u != v and room.strides[u] == 0 and float(n) * sizes[u] * sizes[v] < 2.0**62:
                room.scopes[end, 0], room.scopes[end, 1], room.strides[u] = u, n, 1
                end, n = end + 1, n * sizes[u]
        term = room.terms[term, NEXT]
    for k in range(message[BEGIN], end):
        room.strides[room.scopes[k, 0]] = 0
    message[END] = end
    return n


@inline
def _eliminate(network: Network, room: Room, v: int, n: int, is_best: bool) -> float:
    """Send v's message of n entries, and return what is taken out of the product as constant."""
    size, first, total = network.sizes[v], room.cursor[N_VALUES], 0.0
    table, message = room.values[first : first + size * n], room.values[first + size * n :]
    for i in range(len(table)):
        table[i] = 0
    term = room.buckets[v, HEAD]
    while term >= 0:
        # Its peak is lowered to zero, so that a large one leaves the others their digits.
        places, peak = room.places[: _locate(network.sizes, room, v, term)], -np.inf
        for place in places:
            peak = max(peak, room.values[np.uint64(place)])
        for i in range(len(places)):
            table[i] += room.values[np.uint64(places[i])] - peak
        total, term = total + peak, room.terms[term, NEXT]
    for i in range(n):
        peak, mass = -np.inf, 0.0
        for s in range(size):
            peak = max(peak, table[s * n + i])
        for s in range(size):
            below = table[s * n + i] - peak
            share = 1.0 - mass * is_best if below == 0 else 0.0
            if -np.inf < below < 0 and not is_best:
                share = math.exp(below)
            table[s * n + i], mass = share, mass + share
        for s in range(size):
            table[s * n + i] /= max(1.0, mass)
        message[i], room.sums[first + size * n + i] = peak + math.log(max(1.0, mass)), 0
    room.buckets[v, TABLE], room.terms[v, ENTRY] = first, first + size * n
    room.cursor[N_SCOPED], room.cursor[N_VALUES] = room.terms[v, END], first + (size + 1) * n
    return total if _file(network, room, v) else total + message[0]


@inline
def _spread(network: Network, room: Room, rows: Rows, row: int, v: int) -> int:
    """Turn v's distribution into its bucket's posterior, and add that to each of its terms."""
    first, last, size = room.buckets[v, TABLE], room.terms[v, ENTRY], network.sizes[v]
    table, returned, n = room.values[first:last], room.sums[last:], (last - first) // size
    if room.terms[v, BEGIN] == room.terms[v, END]:
        returned[0] = rows.weights[row]
    for s in range(size):
        own, mass = table[s * n :], 0.0
        for i in range(n):
            own[i] *= returned[i]
            mass += own[i]
        if rows.slots[v] >= 0:
            rows.marginals[row, rows.slots[v] + s] = mass
    term = room.buckets[v, HEAD]
    while term >= 0:
        places = room.places[: _locate(network.sizes, room, v, term)]
        for i in range(len(places)):
            room.sums[np.uint64(places[i])] += table[i]
        term = room.terms[term, NEXT]
    return len(table)


@inline
def _choose(network: Network, room: Room, states: Ints, v: int, chance: float) -> None:
    place, size = room.buckets[v, TABLE], network.sizes[v]
    n = (room.terms[v, ENTRY] - place) // size
    for k in range(room.terms[v, BEGIN], room.terms[v, END]):
        place += max(0, states[room.scopes[k, 0]]) * room.scopes[k, 1]
    for s in range(size):
        share = room.values[place + s * n]
        if chance >= 0 and share > 0:
            states[v], chance = s, chance - share


@kernel
def work_on(network: Network, room: Room, rows: Rows, mode: int, seed: int, budget: int) -> None:
    """Go on from the cursor, until the rows or the budget end, or a table finds no room."""
    cursor = room.cursor
    while cursor[ROW] < len(rows.states) and budget > 0:
        row, step, n_free = cursor[ROW], cursor[STEP], cursor[N_FREE]
        states = rows.states[row]
        if step == 0:
            rows.totals[row] = _enter(network, room, states, rows.weights[row])
            n_free, budget = cursor[N_FREE], budget - len(network.scopes) - len(states)
        elif step <= n_free:
            v = room.free[step - 1]
            n = _scope(network.sizes, room, v)
            cursor[WANTED] = size = n * network.sizes[v]
            if size > len(room.places) or cursor[N_VALUES] + size + n > len(room.values):
                return
            rows.totals[row] += _eliminate(network, room, v, n, mode == BEST)
            cursor[WANTED], budget = 0, budget - 4 * size
        elif mode == POSTERIORS:
            budget -= _spread(network, room, rows, row, room.free[2 * n_free - step])
        else:
            v = room.free[2 * n_free - step]
            _choose(network, room, states, v, uniform(seed, row * len(states) + v))
        cursor[STEP] = step + 1
        if step == n_free * (1 if mode == TOTAL else 2) or rows.totals[row] == -np.inf:
            cursor[ROW], cursor[STEP] = row + 1, 0
