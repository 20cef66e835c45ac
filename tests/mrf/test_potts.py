import numpy as np
import pytest

from fastml.mrf import PottsSegmenter
from fastml_kernels.reference import graphical as reference
from fastml_kernels.reference.mixture import gaussian_log_densities


def stripes(n_channels=3, noise=0.7, shape=(45, 51)):
    truth = np.broadcast_to(np.arange(shape[1]) * 3 // shape[1], shape)
    return truth[..., None] + np.random.default_rng(0).normal(0, noise, (*shape, n_channels)), truth


@pytest.mark.parametrize("method", ["icm", "gibbs"])
@pytest.mark.parametrize("connectivity", [4, 8])
def test_a_fit_ends_at_a_local_minimum_near_the_truth(method, connectivity):
    image, truth = stripes()
    model = PottsSegmenter(3, method=method, connectivity=connectivity, tol=0, random_state=0).fit(
        image
    )
    assert np.mean(model.labels_ == truth) > 0.96
    assert np.mean(PottsSegmenter(3, beta=0, random_state=0).fit_predict(image) == truth) < 0.88
    np.testing.assert_allclose(
        model.means_, [image[model.labels_ == c].mean(axis=0) for c in range(3)]
    )
    logs = gaussian_log_densities(image.reshape(-1, 3), model.means_, model.covariances_).reshape(
        45, 51, 3
    )
    assert model.energies_[-1] == pytest.approx(
        reference.potts_energy(logs, model.labels_, 1, connectivity)
    )
    np.testing.assert_array_equal(
        reference.icm(logs, model.labels_, 1, connectivity), model.labels_
    )
    assert method == "gibbs" or np.diff(model.energies_).max() < 1e-6
    assert np.mean(model.predict(image[::-2, 3:]) == truth[::-2, 3:]) > 0.95


def test_annealing_finds_a_lower_energy():
    image = stripes(1)[0][..., 0]
    greedy, annealed = (
        PottsSegmenter(3, method=m, random_state=0).fit(image) for m in ("icm", "gibbs")
    )
    assert annealed.energies_[-1] < greedy.energies_[-1]


@pytest.mark.parametrize(
    "change",
    [np.uint8, np.asfortranarray, np.ndarray.tolist, lambda x: x * 2.0**-40, lambda x: x + 1.7e9],
)
def test_any_container_and_unit(change):
    image = (stripes()[0] * 20 + 100).round()
    found, expected = (
        PottsSegmenter(3, random_state=0).fit_predict(x) for x in (change(image), image)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(
    "image", [np.zeros((4, 5, 3)), np.eye(6), np.arange(9)[None], np.arange(3)[:, None]]
)
def test_flat_and_thin_images(kind, image):
    model = PottsSegmenter(3, covariance_type=kind, random_state=0).fit(image)
    assert model.labels_.shape == image.shape[:2]
    assert np.isfinite([*model.means_.flat, *model.covariances_.flat, *model.energies_]).all()


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ([1, 2, 3], "rows, columns"),
        ([[1, np.nan]], "row 0, column 1"),
        ([["a", "b"]], "real numbers"),
        ([[1]], "fewer than"),
        ([[1e-300, 2e-300]], "too small"),
    ],
)
def test_bad_images(image, message):
    with pytest.raises(ValueError, match=message):
        PottsSegmenter().fit(image)
