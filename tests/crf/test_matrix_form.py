import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastml import crf
from fastml_kernels.chain import pieces


@given(
    st.integers(0, 999),
    st.integers(1, 4),
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from([1, 3000]),
)
def test_inference_agrees_with_listing_every_path(seed, n, k, has_stop, scale):
    random = np.random.default_rng(seed)
    logs, start = random.normal(0, scale, (n + has_stop, k, k)), int(random.integers(k))
    logs[:, 0, 1:] = -np.inf
    ends = {"start": start, "stop": 0 if has_stop else None, "log": True}
    paths = np.array(
        [(start, *path, *[0] * has_stop) for path in itertools.product(range(k), repeat=n)]
    )
    scores = logs[np.arange(len(logs)), paths[:, :-1], paths[:, 1:]].sum(axis=1)
    total, pairs = np.logaddexp.reduce(scores), np.zeros((n, k, k))
    np.add.at(
        pairs, (np.arange(n), paths[:, :n], paths[:, 1 : n + 1]), np.exp(scores - total)[:, None]
    )
    assert crf.log_partition(logs, **ends) == pytest.approx(total)
    np.testing.assert_allclose(crf.marginals(logs, pairs=True, **ends), pairs, atol=1e-9)
    np.testing.assert_allclose(crf.marginals(logs, **ends), pairs.sum(axis=1), atol=1e-9)
    best, path = crf.best_path(logs, **ends)
    assert path.tolist() == paths[scores.argmax(), 1 : n + 1].tolist()
    assert [best, crf.path_score(logs, path, **ends)] == pytest.approx([scores.max()] * 2)


def test_a_long_chain_in_pieces_is_the_same(random, monkeypatch):
    M = random.random((200, 11, 11))

    def answers():
        return (
            crf.log_partition(M),
            crf.marginals(M, pairs=True),
            *crf.best_path(M, return_table=True),
        )

    whole = answers()
    monkeypatch.setattr(pieces, "PIECE_VALUES", 2000)
    for found, expected in zip(answers(), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_no_path():
    M = [[[1, 0], [0, 0]], [[0, 0], [1, 1]]]
    assert crf.log_partition(M) == crf.path_score(M, [0, 0]) == -np.inf
    for function in (crf.marginals, crf.best_path):
        with pytest.raises(ValueError, match="Every path"):
            function(M)


@pytest.mark.parametrize(
    ("M", "options", "message"),
    [
        (np.ones((2, 2, 3)), {}, "square"),
        (-np.ones((1, 2, 2)), {}, "log=True"),
        (np.full((1, 2, 2), np.nan), {"log": True}, "within"),
        (np.ones((1, 2, 2)), {"start": 2}, "from 0 to 1"),
        (np.ones((2, 2, 2)), {}, "2 labels"),
    ],
)
def test_bad_input(M, options, message):
    with pytest.raises(ValueError, match=message):
        crf.path_score(M, [0], **options)
