import numpy as np
import pytest

from fastml_kernels.distance.metrics import max_rdist_within, minkowski, rdist_to_distance

LARGEST = np.finfo(float).max


@pytest.mark.parametrize("p", [0.01, 0.7, 1, 2, 3, 7.5, 20])
def test_the_largest_reduced_distance_within_a_radius(p, random):
    metric = minkowski(p, 1)
    for radius in [0, 5e-324, 1, LARGEST, *10 ** random.uniform(-320, 308, 40)]:
        rdist = max_rdist_within(metric, radius)
        with np.errstate(over="ignore"):
            within, beyond = rdist_to_distance(metric, np.nextafter(rdist, [rdist, np.inf]))
        assert rdist <= LARGEST
        assert within <= radius < beyond
