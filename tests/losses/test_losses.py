"""What the registry's absolute tolerance cannot see: tiny terms keep their digits."""

import numpy as np
from scipy import special

from fastml_kernels.losses.pointwise import LogisticLoss, loss_terms
from fastml_kernels.losses.softmax import softmax_cross_entropy

MARGINS = np.array([-600.0, -40, -1e-9, 0, 3, 40, 600])
EXPECTED = (
    -special.log_expit(MARGINS),
    -special.expit(-MARGINS),
    special.expit(MARGINS) * special.expit(-MARGINS),
)


def test_the_logistic_loss_keeps_its_digits_for_either_coding_of_the_classes():
    for target, sign in [(1, 1), (0, -1), (-1, -1)]:
        y = np.full(len(MARGINS), target)
        value, gradient, hessian = loss_terms(LogisticLoss(), y, sign * MARGINS)
        np.testing.assert_allclose((value, sign * gradient, hessian), EXPECTED, rtol=1e-12)


def test_the_softmax_of_two_classes_is_the_logistic_loss():
    for margin, *expected in zip(MARGINS, *EXPECTED, strict=True):
        loss, gradients, hessians = softmax_cross_entropy(np.array([[0], [margin]]), [1], [1])
        np.testing.assert_allclose((loss, gradients[1, 0], hessians[1, 0]), expected, rtol=1e-12)
