"""One-dependence estimators, in which a feature depends on the class and on one other feature.

SPODE:  P(c, x) = P(c, xᵢ) · Πⱼ P(xⱼ | c, xᵢ), where one *super-parent* i is the parent of all.
TAN:    P(c, x) = P(c) · Πⱼ P(xⱼ | c, the parent of j), where the parents form a tree.
AODE:   the mean of the SPODEs of all the features (Webb, Boughton and Wang, 2005).

A SPODE is a tree too. `smoothing` defines the pair counts and marginal counts, and `pairs` the
parent tables.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fastml_kernels.data.probabilities import normalise_counts, safe_log
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.graphical.buckets import LOG_PARTITION
from fastml_kernels.graphical.elimination import VariableElimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.naive_bayes import lookup, smoothing
from fastml_kernels.naive_bayes.chow_liu import TIE_DECIMALS
from fastml_kernels.naive_bayes.codes import FeatureEncoding, encode_features
from fastml_kernels.naive_bayes.lookup import NO_PARENT, LookupTables, log_sum_of_products
from fastml_kernels.naive_bayes.posterior import Posterior, predict_from_matrix
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, parallel_map, spans

# The codes or log-likelihoods of the samples that are predicted together. Fewer stay in cache,
# and more spend less time in Python.
VALUES_PER_PIECE = 2**17


class OneDependenceModel:
    """A model of P(class, x)."""

    encoding: FeatureEncoding
    n_classes: int
    class_prior: Floats
    row_cost: int  # the multiply-adds for one sample

    def joint_log_proba(self, codes: Ints) -> Floats:
        """Return ln P(class, x), as (n_samples, n_classes)."""
        raise NotImplementedError

    def predict(self, source: RowSource, posterior: Posterior) -> None:
        """Write the posterior of all the samples, which are dense."""
        n_samples, n_features = source.shape
        log_prior = np.log(np.where(self.class_prior > 0, self.class_prior, 1))
        rows_per_piece = min(
            VALUES_PER_PIECE / max(self.n_classes, n_features), WORK_PER_CALL / self.row_cost
        )

        def predict_block(block: Block) -> None:
            block_posterior = posterior.of_rows(block.span)
            for rows in spans(len(block.X), rows_per_piece):
                check_interrupt()
                log_joint = self.joint_log_proba(encode_features(self.encoding, block.X[rows]))
                predict_from_matrix(log_joint - log_prior, block_posterior.of_rows(rows))

        source.map(predict_block, n_samples * self.row_cost)


class TreeAugmentedModel(OneDependenceModel):
    """TAN or a SPODE: each feature has at most one parent. A missing value is summed out.

    Summing out a high-cardinality parent of a sparse table would be slow, and would give little
    more than its children's P(x | class). They fall back on that instead.
    """

    def __init__(
        self,
        encoding: FeatureEncoding,
        class_count: Floats,
        pair_counts: Sequence[Floats],
        marginal_counts: Sequence[Floats],
        parents: Ints,
        alpha: float,
    ) -> None:
        self.encoding = encoding
        self.n_classes = len(class_count)
        self.row_cost = (32 + len(class_count)) * (4 + len(parents))
        first_root = int(parents.argmin())
        self.class_prior = smoothing.class_prior(class_count, marginal_counts[first_root], alpha)
        self._parents = parents.tolist()
        self._log_tables = []
        fallbacks = {}
        parents_to_sum_out = set()
        for j, parent in enumerate(self._parents):
            given_class = safe_log(smoothing.table_given_class(marginal_counts[j], alpha))
            if parent == NO_PARENT:
                self._log_tables.append(given_class)
                continue
            counts = pair_counts[j]
            given_parent = smoothing.table_given_parent(counts, marginal_counts[j], alpha)
            self._log_tables.append(safe_log(given_parent))
            has_high_cardinality = encoding.cardinalities[parent] > smoothing.HIGH_CARDINALITY
            if has_high_cardinality and smoothing.is_sparse_table(counts.sum(), *counts.shape):
                fallbacks[j] = given_class
            else:
                parents_to_sum_out.add(parent)
        self._tables = lookup.pack_product(self._log_tables, self._parents, fallbacks)
        self._parents_to_sum_out = sorted(parents_to_sum_out)

    def _sum_out_missing(self, codes: Ints) -> Floats:
        """Return ln P(the observed features | class), by variable elimination."""
        n_features = class_variable = codes.shape[1]
        factors = [
            Factor((class_variable, j), table[:, 0])
            if parent == NO_PARENT
            else Factor((class_variable, parent, j), table)
            for j, (parent, table) in enumerate(zip(self._parents, self._log_tables, strict=True))
        ]
        cardinalities = [*self.encoding.cardinalities.tolist(), self.n_classes]
        inference = VariableElimination(factors, cardinalities, max_table_size=2**62)
        plan = inference.plan(range(n_features))
        by_class = []
        for c in range(self.n_classes):
            states = np.pad(codes, ((0, 0), (0, 1)), constant_values=c)
            by_class.append(inference.infer_rows(states, LOG_PARTITION, plan=plan).log_partition)
        return np.transpose(by_class)

    def joint_log_proba(self, codes: Ints) -> Floats:
        # The look-up is right where only leaves are missing, since a leaf's table sums to 1.
        log_likelihood = log_sum_of_products(self._tables, codes, self.n_classes)
        if codes.min() < 0:
            lacks_parent = (codes[:, self._parents_to_sum_out] < 0).any(axis=1)
            if lacks_parent.any():
                log_likelihood[lacks_parent] = self._sum_out_missing(codes[lacks_parent])
        return log_likelihood + safe_log(self.class_prior)


def _spode_tables(
    parent_table: Floats, parent: int, marginal_counts: Sequence[Floats], alpha: float
) -> Floats:
    """Return every P(xⱼ | class, parent), in the shape of the parent table. Its own entry is 1.

    All the features get Laplace smoothing at once, and then the sparse tables are replaced.
    """
    n_classes, parent_cardinality, _ = parent_table.shape
    widths = np.array([counts.shape[1] for counts in marginal_counts])
    widths[parent] = 1
    offsets = widths.cumsum() - widths
    totals = np.add.reduceat(parent_table, offsets, axis=2)
    denominators = np.repeat(totals + alpha * widths, widths, axis=2)
    uniform = np.broadcast_to(np.repeat(1 / widths, widths), parent_table.shape).copy()
    tables = np.divide(parent_table + alpha, denominators, out=uniform, where=denominators > 0)

    n_samples = totals.sum(axis=(0, 1))
    is_sparse = smoothing.is_sparse_table(n_samples, n_classes, parent_cardinality, widths)
    max_observed = max(counts.sum() for counts in marginal_counts)
    if 2 * marginal_counts[parent].sum() < max_observed:  # the parent is mostly missing
        n_entries = n_classes * parent_cardinality * widths
        is_sparse |= n_samples < smoothing.MIN_SAMPLES_PER_ENTRY * n_entries
    is_sparse[parent] = False
    for j in np.flatnonzero(is_sparse).tolist():
        child = slice(offsets[j], offsets[j] + widths[j])
        pair_counts = parent_table[..., child]
        tables[..., child] = smoothing.table_given_parent(pair_counts, marginal_counts[j], alpha)
    return tables


class AveragedModel(OneDependenceModel):
    """AODE: the mean of the SPODEs whose super-parent's value occurs `min_parent_count` times.

    A missing value drops out of each product. A row with no such super-parent gets naive Bayes.
    """

    def __init__(
        self,
        encoding: FeatureEncoding,
        class_count: Floats,
        parent_tables: Sequence[Floats],
        alpha: float,
        min_parent_count: float,
    ) -> None:
        cardinalities = encoding.cardinalities
        n_features = len(cardinalities)
        self.encoding = encoding
        self.n_classes = n_classes = len(class_count)
        self.row_cost = (4 + n_classes) * (32 + 2 * n_features**2)
        self.class_prior = normalise_counts(class_count, alpha)
        offsets = cardinalities.cumsum() - cardinalities
        marginal_counts = [table[..., offsets[i]] for i, table in enumerate(parent_tables)]
        given_class = [safe_log(smoothing.table_given_class(c, alpha)) for c in marginal_counts]
        self._naive_bayes = lookup.pack_product(given_class, [NO_PARENT] * n_features)

        # Which values may be super-parents, for all the features end to end. As in the lookup
        # tables, each feature's missing value comes first, so its code 0 is at `_code_offsets`.
        min_count = max(min_parent_count, 1e-300)  # an unseen value never qualifies
        self._is_frequent = np.concatenate(
            [np.append(False, counts.sum(axis=0) >= min_count) for counts in marginal_counts]
        )
        self._code_offsets = offsets + np.arange(n_features) + 1

        def spode_log_tables(i: int) -> Floats:
            """Return ln P(xⱼ | class, xᵢ), with ln P(class, xᵢ) as feature i's own entry."""
            log_tables = safe_log(_spode_tables(parent_tables[i], i, marginal_counts, alpha))
            counts = marginal_counts[i]
            if smoothing.is_sparse_table(counts.sum(), n_classes, 1, cardinalities[i]):
                log_joint = safe_log(self.class_prior)[:, None] + given_class[i][:, 0]
            else:
                log_joint = safe_log(normalise_counts(counts.ravel(), alpha)).reshape(counts.shape)
            log_tables[..., offsets[i]] = log_joint
            return log_tables

        self._spodes = self._pack_spodes(map(spode_log_tables, range(n_features)))

    def _pack_spodes(self, spodes: Iterable[Floats]) -> LookupTables:
        """Pack a product for each super-parent, from log-tables in the shapes of parent tables.

        Super-parent i gets a matrix of entries. It has a row for each of i's values, and a column
        for each value of the other features and one for i itself, all after their missing values.
        """
        cardinalities = self.encoding.cardinalities
        features = np.arange(len(cardinalities))
        n_classes = self.n_classes
        widths = len(self._is_frequent) - cardinalities + 1
        ends = ((cardinalities + 1) * widths).cumsum()
        log_probs = lookup.allocate_log_probs(ends[-1], n_classes)
        factors = np.empty((len(features), len(features), lookup.N_FACTOR_FIELDS), int)
        for i, log_tables in enumerate(spodes):
            check_interrupt()
            n_rows = cardinalities[i] + 1
            width = widths[i]
            start = ends[i] - n_rows * width
            matrix = log_probs[start : ends[i]].reshape(n_rows, width, -1)[..., :n_classes]
            first_columns = self._code_offsets - np.where(features > i, cardinalities[i] - 1, 0)
            observed_columns = np.delete(np.arange(width), first_columns - 1)
            matrix[1:, observed_columns] = log_tables.transpose(1, 2, 0)
            is_frequent = self._is_frequent[self._code_offsets[i] - 1 :][:n_rows]
            matrix[~is_frequent, first_columns[i]] = -np.inf
            factors[i, :, lookup.FEATURE] = features
            factors[i, :, lookup.PARENT] = i
            factors[i, :, lookup.OFFSET] = start + width + first_columns
            factors[i, :, lookup.PARENT_STRIDE] = width
            # The super-parent's code is added as the feature's too, but must stay in one column.
            factors[i, i, lookup.PARENT_STRIDE] = width - 1
        return LookupTables(frozen(factors), frozen(log_probs))

    def _naive_joint_log_proba(self, codes: Ints) -> Floats:
        log_likelihood = log_sum_of_products(self._naive_bayes, codes, self.n_classes)
        return log_likelihood + safe_log(self.class_prior)

    def joint_log_proba(self, codes: Ints) -> Floats:
        n_spodes = self._is_frequent.take(codes + self._code_offsets).sum(axis=1)
        log_joint = log_sum_of_products(self._spodes, codes, self.n_classes)
        log_joint -= np.log(np.maximum(1, n_spodes))[:, None]
        has_no_spode = n_spodes == 0
        if has_no_spode.any():
            log_joint[has_no_spode] = self._naive_joint_log_proba(codes[has_no_spode])
        return log_joint

    def predict_each_spode(self, codes: Ints, n_threads: int) -> tuple[Ints, Ints]:
        """Return each SPODE's predictions as (n_features, n_samples), and those of naive Bayes.

        Where its super-parent is missing or rare, a SPODE takes naive Bayes's prediction.
        """
        naive_predictions = self._naive_joint_log_proba(codes).round(TIE_DECIMALS).argmax(axis=1)

        def predict(i: int) -> Ints:
            spode = LookupTables(self._spodes.factors[i : i + 1], self._spodes.log_probs)
            log_joint = log_sum_of_products(spode, codes, self.n_classes).round(TIE_DECIMALS)
            is_frequent = self._is_frequent[codes[:, i] + self._code_offsets[i]]
            return np.where(is_frequent, log_joint.argmax(axis=1), naive_predictions)

        predictions = parallel_map(predict, range(codes.shape[1]), n_threads)
        return np.array(predictions), naive_predictions
