import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastml.mrf import MarkovRandomField
from fastml_kernels.reference import graphical as reference

ALIKE = [[2, 1], [1, 2]]


@st.composite
def fields(draw, has_zeros=True):
    """Return a field of the variables 0, 1, 2, ..., and the log-weight of every assignment."""
    random = np.random.default_rng(draw(st.integers(0, 9999)))
    sizes, factors = random.integers(1, 4, draw(st.integers(3, 7))).tolist(), []
    for _ in range(draw(st.integers(0, 8))):
        scope = tuple(random.permutation(len(sizes))[: random.integers(1, 4)].tolist())
        logs = random.normal(
            0, draw(st.sampled_from([1, 500])) if has_zeros else 0.6, [sizes[v] for v in scope]
        )
        logs.flat[1:] = np.where(
            random.random(logs.size - 1) < 0.2 * has_zeros, -np.inf, logs.flat[1:]
        )
        factors.append((scope, logs))
    field = MarkovRandomField(
        energies=[(scope, -logs) for scope, logs in factors], states=dict(enumerate(sizes))
    )
    return field, reference.log_joint(factors, sizes)


@given(fields(), st.booleans())
def test_every_assignment_is_counted(pair, has_evidence):
    (field, logs), evidence = pair, {1: 0} if has_evidence else None
    if has_evidence:
        logs[:, 1:] = -np.inf
    total, marginals = reference.marginals(logs)
    assert field.log_partition(evidence) == pytest.approx(total)
    for v, found in field.marginals(evidence).items():
        np.testing.assert_allclose(list(found.values()), marginals[v], atol=1e-9)
    joint = np.exp(logs - total).sum(axis=(1, *range(3, logs.ndim)))
    np.testing.assert_allclose(field.query([2, 0], evidence), joint.T, atol=1e-9)
    assert np.exp(field.log_probability({0: 0, 2: 0}, evidence)) == pytest.approx(joint[0, 0])
    assert -field.energy(field.most_probable(evidence)) == pytest.approx(logs.max())


@given(fields(has_zeros=False))
def test_separation_is_independence(pair):
    field, logs = pair
    others = list(range(2, logs.ndim))
    for seen in (others, others[1:], []):
        joint = field.query([0, 1], dict.fromkeys(seen, 0))
        if field.is_separated(0, 1, seen):
            np.testing.assert_allclose(joint, np.outer(joint.sum(axis=1), joint.sum(axis=0)))
    assert field.is_separated(0, 1, others) == (1 not in field.markov_blanket(0))


@given(st.sets(st.sampled_from(list(itertools.combinations(range(7), 2)))))
def test_maximal_cliques(edges):
    subsets = [set(c) for n in range(1, 8) for c in itertools.combinations(range(7), n)]
    cliques = [s for s in subsets if set(itertools.combinations(sorted(s), 2)) <= edges]
    found = MarkovRandomField(
        edges=list(edges), states=dict.fromkeys(range(7), 2)
    ).maximal_cliques()
    assert sorted(map(sorted, found)) == sorted(
        sorted(c) for c in cliques if not any(c < other for other in cliques)
    )


def test_gibbs_samples_follow_the_marginals(random):
    cliques, states = ["ab", "bc", "ca", "cd"], dict.fromkeys("abcd", ("01", "1", "été"))
    field = MarkovRandomField({tuple(c): random.random((3, 3)) for c in cliques}, states=states)
    drawn = field.gibbs_sample(20_000, {"d": "1"}, thin=2, random_state=0)
    for name, marginals in field.marginals({"d": "1"}).items():
        assert {state: np.mean(drawn[name] == state) for state in marginals} == pytest.approx(
            marginals, abs=0.02
        )


def test_gibbs_finds_a_possible_start():
    field = MarkovRandomField({(i, i + 1): np.eye(3) for i in range(30)})
    drawn = field.gibbs_sample(5, {30: 2}, burn_in=0, random_state=0)
    assert np.unique(list(drawn.values())).tolist() == [2]


def test_a_long_chain_does_not_overflow():
    field = MarkovRandomField({(i, i + 1): ALIKE for i in range(1999)})
    assert field.log_partition() == pytest.approx(np.log(2) + 1999 * np.log(3))


def test_too_large_a_table_is_refused_with_its_size():
    cells = list(itertools.product(range(40), repeat=2))
    grid = MarkovRandomField(
        {((i, j), near): ALIKE for i, j in cells for near in ((i + 1, j), (i, j + 1))}
    )
    with pytest.raises(ValueError, match=r"\d.*max_table_size"):
        grid.marginals()


@pytest.mark.parametrize(
    ("settings", "evidence", "message"),
    [
        ({"potentials": {"a": [1, -1]}}, None, "'a'.*not negative"),
        ({"energies": {"a": [1, np.nan]}}, None, "energies of 'a'"),
        ({"potentials": {("a", "a"): ALIKE}}, None, "distinct"),
        ({"potentials": {("a", "b"): ALIKE, "a": [1, 2, 3]}}, None, r"shape \(3,\)"),
        ({"states": {"a": ["x", "x"]}}, None, "none twice"),
        ({"potentials": [1]}, None, "'potentials' parameter"),
        ({"edges": [("a",)]}, None, "pair"),
        ({"potentials": {"a": [1, 0]}}, {"b": 0}, "no variable named 'b'"),
        ({"potentials": {"a": [1, 0]}}, {"a": 2}, "no state 2"),
        ({"potentials": {"a": [1, 0]}}, {"a": 1}, "probability zero, given the evidence"),
    ],
)
def test_bad_input(settings, evidence, message):
    with pytest.raises(ValueError, match=message):
        MarkovRandomField(**settings).marginals(evidence)
