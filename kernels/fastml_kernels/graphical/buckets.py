"""The kernel of variable elimination, in the form of bucket elimination (Dechter, 1999).

For each row of evidence:

1. Condition the factors on the evidence. Put each in the *bucket* of the variable of its scope that
   is eliminated first.
2. Forward pass: for each free (unobserved) variable v in turn, multiply its bucket's factors into
   ψ(v, u), where u are their other variables. The *message* m(u) = Σᵥ ψ(v, u) goes into a later
   bucket, and P(v | u) = ψ(v, u) / m(u) is kept. The constants that remain multiply to Z.
3. Backward pass, in the reverse order: P(v, u) = P(v | u) · P(u) gives the posterior of every
   factor's scope. Or choose each v from P(v | u), for a sample or the most probable assignment.

A *term* is a conditioned factor or a message. Conditioning copies nothing: a term is an offset into
one flat array of values, and a stride for each of its free variables.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.streams import uniform

# The tasks: ln Z alone, and with it the marginals, a posterior sample, or the most probable
# assignment (for which the forward pass takes maxima in place of sums).
LOG_PARTITION, MARGINALS, SAMPLE, MOST_PROBABLE = range(4)

# The columns of `scopes`, which has a row for each variable of each scope.
VARIABLE, STRIDE = range(2)
N_SCOPE_FIELDS = 2
# The columns of `terms`: where its table starts, its rows of `scopes`, and its bucket's next term.
OFFSET, SCOPE_START, SCOPE_END, NEXT_TERM = range(4)
N_TERM_FIELDS = 4
# The columns of `buckets`: the head of its linked list of terms, and where P(v | u) starts.
FIRST_TERM, CONDITIONAL_OFFSET = range(2)
N_BUCKET_FIELDS = 2
# The entries of `cursor`: the current row and its next step, the used lengths of `free_variables`,
# `scopes` and `values`, and the size of a table that did not fit in the workspace, or else 0.
ROW, STEP, N_FREE, N_SCOPES_USED, N_VALUES_USED, REQUESTED_SIZE = range(6)
N_CURSOR_FIELDS = 6
NO_TERM = -1
# A scope is smaller than this, since each free variable at least doubles the size of a table.
MAX_SCOPE_SIZE = 64


class EliminationPlan(NamedTuple):
    """The scopes of a model's factors, and the order in which to eliminate its variables."""

    cardinalities: Ints
    order: Ints
    rank: Ints  # each variable's position in `order`
    table_offsets: Ints  # (n_factors + 1,): where each factor's table starts in `values`
    scope_offsets: Ints  # (n_factors + 1,): where each factor's rows of `scopes` start
    scopes: Ints


class EliminationWorkspace(NamedTuple):
    """The kernel's state. Variable v's message is term v, and factor f is term n_variables + f."""

    cursor: Ints
    free_variables: Ints  # of the current row, in the order of elimination
    buckets: Ints  # a row for each variable
    terms: Ints  # a row for each term
    scopes: Ints  # of the terms
    strides: Ints  # (n_variables,) scratch space, which is all zero between uses
    indices: Ints  # for each entry of a bucket's product, the matching entry of one term
    values: Floats  # the factors' log-values, and then each bucket's P(v | u) and ln m(u)
    posteriors: Floats  # laid out like `values`: each term's posterior, times the row's weight


class EvidenceRows(NamedTuple):
    """The kernel's input and output, for each row."""

    states: Ints  # (n_rows, n_variables), −1 if free. `SAMPLE` and `MOST_PROBABLE` fill those in.
    sample_weight: Floats
    log_partition: Floats  # out: ln Σ Π factors, or ln max Π factors for `MOST_PROBABLE`
    marginal_offsets: Ints  # where each variable starts in a row of `marginals`, or −1 if unwanted
    marginals: Floats  # out: the posterior marginals, times the row's weight


@inline
def _advance_if_free(length: int, state: int) -> int:
    """Return a list's length, with the item just written past its end only if that is free.

    Which values are missing differs from row to row, so a branch would be mispredicted.
    """
    return length + (state < 0)


@inline
def _put_in_bucket(plan: EliminationPlan, work: EliminationWorkspace, t: int) -> bool:
    """Put term t in the bucket of its first variable to go. Return False if its scope is empty."""
    term = work.terms[t]
    n_variables = len(plan.order)
    min_rank = n_variables
    for k in range(term[SCOPE_START], term[SCOPE_END]):
        min_rank = min(min_rank, plan.rank[work.scopes[k, VARIABLE]])
    if min_rank == n_variables:
        return False
    bucket = work.buckets[plan.order[min_rank]]
    term[NEXT_TERM] = bucket[FIRST_TERM]
    bucket[FIRST_TERM] = t
    return True


@inline
def _condition_on_evidence(
    plan: EliminationPlan, work: EliminationWorkspace, states: Ints, weight: float
) -> float:
    """Fill the buckets for one row, and return the log-product of the fully observed factors."""
    n_free = 0
    for v in plan.order:
        if states[v] < 0 and plan.cardinalities[v] == 1:
            states[v] = 0
        work.buckets[v, FIRST_TERM] = NO_TERM
        work.free_variables[n_free] = v
        n_free = _advance_if_free(n_free, states[v])
    log_constant = 0.0
    scope_end = 0
    for f in range(len(plan.scope_offsets) - 1):
        offset = plan.table_offsets[f]
        scope_start = scope_end
        for axis in plan.scopes[plan.scope_offsets[f] : plan.scope_offsets[f + 1]]:
            offset += max(0, states[axis[VARIABLE]]) * axis[STRIDE]
            work.scopes[scope_end, VARIABLE] = axis[VARIABLE]
            work.scopes[scope_end, STRIDE] = axis[STRIDE]
            scope_end = _advance_if_free(scope_end, states[axis[VARIABLE]])
        if scope_end == scope_start:
            log_constant += work.values[offset]
            work.posteriors[offset] += weight
        else:
            term = work.terms[len(states) + f]
            term[OFFSET] = offset
            term[SCOPE_START] = scope_start
            term[SCOPE_END] = scope_end
            _put_in_bucket(plan, work, len(states) + f)
    work.cursor[N_FREE] = n_free
    work.cursor[N_SCOPES_USED] = scope_end
    work.cursor[N_VALUES_USED] = plan.table_offsets[-1]
    return log_constant


@subroutine
def _broadcast_indices(cardinalities: Ints, work: EliminationWorkspace, v: int, t: int) -> int:
    """Broadcast term t to the shape of v's bucket, and return the number of entries of that.

    Entry i of the bucket's product, in which v varies slowest, uses `values[work.indices[i]]`.
    """
    term = work.terms[t]
    message = work.terms[v]
    indices = work.indices
    for k in range(term[SCOPE_START], term[SCOPE_END]):
        work.strides[work.scopes[k, VARIABLE]] = work.scopes[k, STRIDE]
    indices[0] = term[OFFSET]
    size = 1
    for k in range(message[SCOPE_START], message[SCOPE_END] + 1):  # the message's scope, then v
        u = work.scopes[k, VARIABLE] if k < message[SCOPE_END] else v
        for state in range(1, cardinalities[u]):
            state_indices = indices[state * size :]
            shift = state * work.strides[u]
            for i in range(size):
                state_indices[i] = indices[i] + shift
        size *= cardinalities[u]
        work.strides[u] = 0
    return size


@inline
def _set_message_scope(cardinalities: Ints, work: EliminationWorkspace, v: int) -> int:
    """Give v's message the other variables of its bucket, and return its number of entries."""
    message = work.terms[v]
    message[SCOPE_START] = scope_end = work.cursor[N_SCOPES_USED]
    is_in_scope = work.strides
    size = 1
    t = work.buckets[v, FIRST_TERM]
    while t != NO_TERM:
        for k in range(work.terms[t, SCOPE_START], work.terms[t, SCOPE_END]):
            u = work.scopes[k, VARIABLE]
            if u == v or is_in_scope[u]:
                continue
            # The size stops short of overflow. The driver refuses a table that large in any case.
            if float(size) * cardinalities[u] * cardinalities[v] < 2.0**62:
                work.scopes[scope_end, VARIABLE] = u
                work.scopes[scope_end, STRIDE] = size
                is_in_scope[u] = 1
                scope_end += 1
                size *= cardinalities[u]
        t = work.terms[t, NEXT_TERM]
    for k in range(message[SCOPE_START], scope_end):
        is_in_scope[work.scopes[k, VARIABLE]] = 0
    message[SCOPE_END] = scope_end
    return size


@inline
def _multiply_bucket(
    cardinalities: Ints, work: EliminationWorkspace, v: int, log_product: Floats
) -> float:
    """Write ln ψ(v, u), the sum of the bucket's terms, less a constant that is returned.

    Each term's maximum is taken out of it, so that a large term cannot round the others away.
    """
    for i in range(len(log_product)):
        log_product[i] = 0
    log_constant = 0.0
    t = work.buckets[v, FIRST_TERM]
    while t != NO_TERM:
        indices = work.indices[: _broadcast_indices(cardinalities, work, v, t)]
        maximum = -np.inf
        for index in indices:
            maximum = max(maximum, work.values[np.uint64(index)])
        for i in range(len(indices)):
            log_product[i] += work.values[np.uint64(indices[i])] - maximum
        log_constant += maximum
        t = work.terms[t, NEXT_TERM]
    return log_constant


@inline
def _eliminate_variable(
    plan: EliminationPlan, work: EliminationWorkspace, v: int, message_size: int, maximise: bool
) -> float:
    """Sum v out of its bucket and send the message. Return the constant that this adds to ln Z.

    ln m(u) = ln Σᵥ ψ(v, u), and the table ln ψ becomes P(v | u). With `maximise`, the sum is a
    maximum, and the first of the best states gets the probability 1.
    """
    cardinality = plan.cardinalities[v]
    table_offset = work.cursor[N_VALUES_USED]
    message_offset = table_offset + cardinality * message_size
    table = work.values[table_offset:message_offset]
    log_message = work.values[message_offset:]
    log_constant = _multiply_bucket(plan.cardinalities, work, v, table)
    for i in range(message_size):
        maximum = -np.inf
        for s in range(cardinality):
            maximum = max(maximum, table[s * message_size + i])
        total = 0.0
        for s in range(cardinality):
            log_ratio = table[s * message_size + i] - maximum
            ratio = 0.0
            if log_ratio == 0:
                ratio = 1.0 - total if maximise else 1.0
            if -np.inf < log_ratio < 0 and not maximise:
                ratio = math.exp(log_ratio)
            table[s * message_size + i] = ratio
            total += ratio
        total = max(1.0, total)  # it is less only if u is impossible, and then it is 0
        for s in range(cardinality):
            table[s * message_size + i] /= total
        log_message[i] = maximum + math.log(total)
        work.posteriors[message_offset + i] = 0
    work.buckets[v, CONDITIONAL_OFFSET] = table_offset
    work.terms[v, OFFSET] = message_offset
    work.cursor[N_SCOPES_USED] = work.terms[v, SCOPE_END]
    work.cursor[N_VALUES_USED] = message_offset + message_size
    if _put_in_bucket(plan, work, v):
        return log_constant
    return log_constant + log_message[0]


@inline
def _propagate_posterior(
    plan: EliminationPlan, work: EliminationWorkspace, rows: EvidenceRows, row: int, v: int
) -> int:
    """Compute P(v, u) = P(v | u) · P(u) for v's bucket, and return its number of entries.

    P(u) is the posterior of v's message, which a later bucket has written. The marginals of
    P(v, u) are added to the posteriors of the bucket's own terms.
    """
    cardinality = plan.cardinalities[v]
    message = work.terms[v]
    table = work.values[work.buckets[v, CONDITIONAL_OFFSET] : message[OFFSET]]
    message_posterior = work.posteriors[message[OFFSET] :]
    message_size = len(table) // cardinality
    if message[SCOPE_START] == message[SCOPE_END]:
        message_posterior[0] = rows.sample_weight[row]
    for s in range(cardinality):
        joint = table[s * message_size :]
        marginal = 0.0
        for i in range(message_size):
            joint[i] *= message_posterior[i]
            marginal += joint[i]
        if rows.marginal_offsets[v] >= 0:
            rows.marginals[row, rows.marginal_offsets[v] + s] = marginal
    t = work.buckets[v, FIRST_TERM]
    while t != NO_TERM:
        indices = work.indices[: _broadcast_indices(plan.cardinalities, work, v, t)]
        for i in range(len(indices)):
            work.posteriors[np.uint64(indices[i])] += table[i]
        t = work.terms[t, NEXT_TERM]
    return len(table)


@inline
def _sample_state(
    plan: EliminationPlan, work: EliminationWorkspace, states: Ints, v: int, quantile: float
) -> None:
    """Draw `states[v]` from P(v | u), given a uniform `quantile`. The states of u are known."""
    cardinality = plan.cardinalities[v]
    index = work.buckets[v, CONDITIONAL_OFFSET]
    message_size = (work.terms[v, OFFSET] - index) // cardinality
    for k in range(work.terms[v, SCOPE_START], work.terms[v, SCOPE_END]):
        index += max(0, states[work.scopes[k, VARIABLE]]) * work.scopes[k, STRIDE]
    for s in range(cardinality):
        probability = work.values[index + s * message_size]
        if quantile >= 0 and probability > 0:  # rounding must not lead to an impossible state
            states[v] = s
            quantile -= probability


@kernel
def bucket_elimination(
    plan: EliminationPlan,
    work: EliminationWorkspace,
    rows: EvidenceRows,
    task: int,
    seed: int,
    budget: int,
) -> None:
    """Run variable elimination on each row of evidence: ln Z = ln Σ Π factors, and then the `task`.

    It writes the outputs of `rows`. For `MARGINALS`, it also adds each factor's expected counts to
    `work.posteriors`. Step 0 of a row conditions on its evidence, the next n_free steps are the
    forward pass, and n_free more are the backward pass.

    It returns early once it has touched about `budget` entries, or if a table does not fit in the
    workspace, and the next call resumes from `work.cursor`.
    """
    cursor = work.cursor
    while cursor[ROW] < len(rows.states) and budget > 0:
        row = cursor[ROW]
        step = cursor[STEP]
        n_free = cursor[N_FREE]
        states = rows.states[row]
        if step == 0:
            weight = rows.sample_weight[row]
            rows.log_partition[row] = _condition_on_evidence(plan, work, states, weight)
            n_free = cursor[N_FREE]
            budget -= len(plan.scopes) + len(states)
        elif step <= n_free:
            v = work.free_variables[step - 1]
            message_size = _set_message_scope(plan.cardinalities, work, v)
            table_size = message_size * plan.cardinalities[v]
            n_values = cursor[N_VALUES_USED] + table_size + message_size
            if table_size > len(work.indices) or n_values > len(work.values):
                cursor[REQUESTED_SIZE] = table_size
                return
            cursor[REQUESTED_SIZE] = 0
            maximise = task == MOST_PROBABLE
            rows.log_partition[row] += _eliminate_variable(plan, work, v, message_size, maximise)
            budget -= 4 * table_size
        else:
            v = work.free_variables[2 * n_free - step]
            if task == MARGINALS:
                budget -= _propagate_posterior(plan, work, rows, row, v)
            else:
                _sample_state(plan, work, states, v, uniform(seed, row * len(states) + v))
        last_step = n_free if task == LOG_PARTITION else 2 * n_free
        if step == last_step or rows.log_partition[row] == -np.inf:
            cursor[ROW] = row + 1
            cursor[STEP] = 0
        else:
            cursor[STEP] = step + 1
