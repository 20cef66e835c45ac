"""The responsibilities of EM: the posterior probability of each component, given a sample.

By Bayes's rule, with the mixing weights π and the component densities pₖ,

    r[k, i] = πₖ·pₖ(xᵢ) / Σₗ πₗ·pₗ(xᵢ).

Zhou and Li write r as γ. The denominator is the likelihood of sample i. Densities underflow easily,
so this is computed as a softmax of ln πₖ + ln pₖ(xᵢ). `reference/mixture.py` has the plain version.
"""

import numpy as np

from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    exp2_nonpositive,
    load,
    log,
    maximum,
    store,
    strip_lanes,
    where,
    zeros,
)


@kernel
def responsibilities(
    table: Floats, log_weights: Floats, is_hard: bool, log_likelihoods: Floats
) -> None:
    """Overwrite the log-densities in `table` with responsibilities, and write the log-likelihoods.

        log_likelihoods[i] = ln Σₖ exp(log_weights[k] + table[k, i])
        table[k, i] ← exp(log_weights[k] + table[k, i] − log_likelihoods[i])

    `table` is (n_components, n_samples), with the samples padded to whole strips. Each SIMD lane
    is one sample. If a sample's density is zero under every component, its responsibilities are
    the mixing weights.

    With `is_hard` (hard EM), the most probable component has the responsibility 1, and only its
    term counts in the log-likelihood. Ties go to the lowest component.
    """
    n_components, n_samples = table.shape
    n_lanes = strip_lanes(table)
    for i in range(0, n_samples, n_lanes):
        # The largest log-density is subtracted before the log-weights are added. Otherwise the
        # huge log-densities of an outlier would round the weights away.
        max_log_density = zeros(table, n_lanes) - np.inf
        for k in range(n_components):
            if log_weights[k] > -np.inf:
                max_log_density = maximum(load(table, (k, i), n_lanes), max_log_density)

        max_log_joint = zeros(table, n_lanes) - np.inf
        for k in range(n_components):
            relative = load(table, (k, i), n_lanes) - max_log_density
            log_joint = where(max_log_density > -np.inf, relative, 0) + log_weights[k]
            store(table, (k, i), log_joint)
            max_log_joint = maximum(log_joint, max_log_joint)

        total = zeros(table, n_lanes)
        for k in range(n_components):
            log_ratio = load(table, (k, i), n_lanes) - max_log_joint
            if is_hard:
                # After the first maximum the total is 1, so a later tie gets 0.
                unnormalised = where(log_ratio == 0, 1 - total, 0)
            else:
                unnormalised = exp2_nonpositive(log_ratio * LOG2_E)  # exp(log_ratio)
            store(table, (k, i), unnormalised)
            total += unnormalised

        inverse_total = 1 / total
        for k in range(n_components):
            store(table, (k, i), load(table, (k, i), n_lanes) * inverse_total)
        store(log_likelihoods, i, max_log_density + max_log_joint + log(total))
