"""Adaptive resonance and self-organising maps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from fastml.neural_network import ART, SelfOrganizingMap
from fastml_kernels.neural import art, som
from fastml_kernels.neural.som_grid import grid_positions
from fastml_kernels.reference import neural as reference


@pytest.mark.parametrize("is_binary", [False, True])
def test_vigilance_bounds_every_box(is_binary, random):
    X, counts = random.random((500, 8)).round(0 if is_binary else 9), []
    for vigilance in (0, 0.5, 0.8, 1):
        model = ART(vigilance).fit(X)
        lows, highs = model.templates_[:, :8], 1 - model.templates_[:, 8:]
        assert (highs - lows).mean(axis=1).max() <= 1 - vigilance + 1e-9
        assert ((lows[model.labels_] <= X) & (highs[model.labels_] + 1e-12 >= X)).all()
        counts.append(model.n_clusters_)
    assert 1 == counts[0] < counts[1] < counts[2] < counts[3] == len(np.unique(X, axis=0))


def test_new_clusters_leave_the_old_ones_alone(random):
    old, new = random.random((50, 2)) * 0.1, 1 - random.random((50, 2)) * 0.1
    model = ART().partial_fit(old)
    assert set(model.predict(new)) == {-1}
    assert model.partial_fit(new).predict(np.r_[old, new]).tolist() == [0] * 50 + [1] * 50
    assert_allclose(model.cluster_centers_, [[0.05] * 2, [0.95] * 2], atol=0.01)


@pytest.mark.parametrize("method", ["online", "batch"])
@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_a_map_unfolds_over_a_square(method, topology, random):
    X = random.random((2000, 2))
    model = SelfOrganizingMap((6, 7), topology=topology, method=method, random_state=0).fit(X)
    distances = cdist(X, units := model.weights_.reshape(-1, 2))
    apart = cdist(*[model.positions_] * 2)
    first, second = distances.argsort(axis=1)[:, :2].T
    assert_array_equal(model.predict(X), first)
    assert model.quantization_error(X) == pytest.approx(distances.min(axis=1).mean())
    assert model.topographic_error(X) == np.mean(apart[first, second] > 1.5) < 0.05
    assert model.quantization_error(X) < 0.075
    are_sides = np.isclose(apart, 1)
    assert are_sides.sum(axis=1).max() == (6 if topology == "hexagonal" else 4)
    assert_allclose(model.u_matrix_.ravel(), np.average(cdist(units, units), 1, are_sides))


def test_the_u_matrix_shows_the_gap_between_clusters(random):
    X = random.normal(size=(400, 1)) + 30 * (np.arange(400) % 2)[:, None]
    assert SelfOrganizingMap((11, 1), random_state=0).fit(X).u_matrix_.argmax() == 5


def test_a_wide_map_has_the_same_bits_on_any_threads(random):
    X = random.normal(size=(1000, 400))
    first, second = (SelfOrganizingMap(n_epochs=1, random_state=0, n_jobs=n).fit(X) for n in (1, 3))
    assert_array_equal(first.weights_, second.weights_)


@pytest.mark.parametrize("n_rows", [1, 16, 37])
@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_rows_in_groups_update_as_they_would_one_by_one(n_rows, rate, random):
    X, units = (random.normal(size=(n, som.MIN_GROUPED_FEATURES + 3)) for n in (n_rows, 35))
    X[::2] += 1e6
    units[::2] += 1e6
    positions = grid_positions((5, 7), False)
    schedule = som.SomSchedule(som.ExponentialDecay(rate, rate), som.ExponentialDecay(0.4, 0.4), 1)
    expected = reference.online_som(X, units, positions, rate, 0.4)
    som.online_epoch(X, np.arange(n_rows), units, positions, schedule, 0, None)
    assert_allclose(units, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("model", "module", "step"),
    [(ART(), art, "train_epoch"), (SelfOrganizingMap(), som, "online_epoch")],
)
def test_ctrl_c_keeps_the_finished_pass(model, module, step, random, monkeypatch):
    learn, calls = getattr(module, step), iter([False, True])

    def interrupted(*given):
        if next(calls):
            raise KeyboardInterrupt
        return learn(*given)

    monkeypatch.setattr(module, step, interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        assert model.fit(random.random((20, 2))).n_iter_ == 1
