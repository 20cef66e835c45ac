from functools import partial

import numpy as np
import pytest

from fastml_kernels.runtime import crew
from fastml_kernels.runtime.compilation import kernel


@kernel
def count_turns(counts, n_turns, signals, part):
    """Return how often a part was not done exactly once when its turn ended."""
    turn, n_wrong = crew.next_turn(signals, 0) if part else crew.DISMISSED, 0
    while turn != crew.DISMISSED:
        if crew.claim(signals, part, turn):
            counts[part] += 1
            crew.report(signals, part, turn)
        turn = crew.next_turn(signals, turn)
    for _ in range(0 if part else n_turns):
        turn = crew.post(signals)
        for own in range(len(signals)):
            if crew.claim(signals, own, turn):
                counts[own] += 1
                crew.report(signals, own, turn)
        crew.await_parts(signals, turn)
        for count in counts:
            n_wrong += count != turn
    return n_wrong


@pytest.mark.parametrize("n_threads", [1, 2, 7])
def test_each_part_is_done_once_a_turn(n_threads):
    for n_turns in (1, 100, 100_000):
        counts = np.zeros(n_threads, int)
        assert crew.with_crew(partial(count_turns, counts, n_turns), n_threads) == 0
        assert counts.tolist() == [n_turns] * n_threads


def test_the_leader_needs_no_helper():
    counts = np.zeros(3, int)
    crew.with_crew(lambda signals, part: part or count_turns(counts, 50, signals, 0), 3)
    assert counts.tolist() == [50] * 3
