"""The textbook's recursions agree with listing every path."""

import numpy as np
import pytest

from fastml_kernels.reference import chain as reference


@pytest.mark.parametrize(("n_steps", "n_states"), [(1, 3), (4, 1), (6, 3)])
@pytest.mark.parametrize("varies_by_step", [False, True])
@pytest.mark.parametrize("scale", [1, 1000])
def test_the_recursions_agree_with_enumeration(n_steps, n_states, varies_by_step, scale, random):
    log_start = random.normal(size=n_states)
    log_transitions = random.normal(size=(n_steps, n_states, n_states))
    log_transitions[:, 0, 1:] = -np.inf
    log_transition = log_transitions if varies_by_step else log_transitions[0]
    chain = log_start, log_transition, random.normal(0, scale, (n_steps, n_states))
    for recursion, oracle in [
        (reference.viterbi, reference.best_path_by_enumeration),
        (reference.forward_backward, reference.posteriors_by_enumeration),
    ]:
        for actual, expected in zip(recursion(*chain), oracle(*chain), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)
