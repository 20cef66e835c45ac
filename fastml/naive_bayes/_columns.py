"""What naive Bayes on numeric columns, on category columns and on both share."""

from typing import Any

import numpy as np

from fastml._base import params
from fastml._base.checks import check_finite, check_not_tiny, check_products
from fastml._base.schema import Schema
from fastml._base.state import Array, Each, Field, Value
from fastml.naive_bayes._bayes import BY_CLASS, NaiveBayes
from fastml_kernels.data.rows import RowSource
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.mixture.probabilities import conditional, logs_of
from fastml_kernels.naive_bayes.codes import coding_of
from fastml_kernels.naive_bayes.naive import Columns, Summary, summarise
from fastml_kernels.naive_bayes.normals import Normals
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance

_NUMERIC = Array("f", ("classes", "numeric"))
_TABLES = Each("coded", Array("f", ("classes", "codes")))
NORMAL_STATE: dict[str, Field] = {
    "theta_": _NUMERIC,
    "var_": _NUMERIC,
    "epsilon_": Value(float),
    "class_prior_": BY_CLASS,
    "_moments": Array("f", ("moments", "classes", "numeric")),
}
TABLE_STATE = {"category_count_": _TABLES, "feature_log_prob_": _TABLES}
NORMAL_RULES = {
    "priors": params.ARRAY | params.NONE,
    "var_smoothing": params.real(0) | params.one_of("auto"),
    "ddof": params.integer(0),
}
# Sums of squares up to here need no closer look.
HARMLESS = 1e60


class ColumnsNB(NaiveBayes):
    """A numeric column is normal in each class, and a category column has a table."""

    _has_gaps = True
    priors: Any
    var_smoothing: Any
    ddof: int
    theta_: Floats
    var_: Floats
    class_prior_: Floats
    category_count_: list[Floats]
    feature_log_prob_: list[Floats]
    _moments: Floats

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._has_gaps
        return tags

    def _coded_columns(self) -> list[int]:
        return sorted(self._schema.categories)

    def _numeric_columns(self) -> Ints:
        return np.delete(np.arange(self.n_features_in_), self._coded_columns())

    def _sizes(self, X: Matrix, source: RowSource, earlier: Schema | None) -> Ints:
        return np.array([len(self._schema.categories[j]) for j in self._coded_columns()], int)

    def _check_rows(self, X: Matrix) -> None:
        check_products(check_finite(X, self._schema, self.n_jobs, self._has_gaps))

    def _earlier(self, schema: Schema, sizes: Ints) -> Summary:
        """Return what is known so far, with each category's count in its new place."""
        self._verify_tables()
        k, starts = len(self.classes_), sizes.cumsum() - sizes
        counts = np.zeros((k, sizes.sum()))
        for place, j in enumerate(self._coded_columns()):
            own = self.category_count_[place]
            codes = np.arange(own.shape[1])
            if j in schema.categories:
                now = {value: code for code, value in enumerate(self._schema.categories[j])}
                codes = np.array([now[value] for value in schema.categories[j]], int)
            counts[:, starts[place] + codes] = own[:, : len(codes)]
        moments = vars(self).get("_moments", np.empty((3, k, 0)))
        return Summary(self.class_count_, Normals(*moments), counts)

    def _absorb(
        self, X: Matrix, source: RowSource, labels: Ints, earlier: Schema | None, advance: Advance
    ) -> None:
        k, numeric = len(self.classes_), self._numeric_columns()
        sizes = self._sizes(X, source, earlier)
        require_memory(64 * k * (sizes.sum() + len(numeric)), f"The tables of {k:,} classes")
        coding = coding_of(self._coded_columns(), sizes)
        found = summarise(source, labels, k, numeric, coding, self._has_gaps, advance)
        if not all((abs(part) < HARMLESS).all() for part in found.normals.parts):
            self._check_rows(X)
        if earlier:
            found = self._earlier(earlier, sizes).joined(found)
        reach = np.zeros(self.n_features_in_)
        reach[numeric] = (abs(found.normals.means) + np.sqrt(found.normals.squares)).max(axis=0)
        check_not_tiny(reach, "X")
        self.class_count_ = found.totals
        if "_moments" in self._state:
            self._moments = np.array(found.normals.parts)
            smoothing = None if self.var_smoothing == "auto" else self.var_smoothing
            self.theta_, self.var_, self.epsilon_ = found.normals.estimates(self.ddof, smoothing)
            self.class_prior_ = self._prior(self.priors, must_sum=True)
        if "category_count_" in self._state:
            self.category_count_ = np.split(found.counts, sizes.cumsum(), axis=1)[:-1]
            pairs = zip(self.category_count_, self._alphas(), strict=False)
            self.feature_log_prob_ = [logs_of(conditional(*pair)) for pair in pairs]

    def _alphas(self) -> Floats:
        raise NotImplementedError

    def _weights(self) -> Floats:
        return self.class_prior_

    def _mixture(self, X: Matrix, is_whole: bool) -> Mixture:
        none = np.empty((len(self.classes_), 0))
        means, variances = (vars(self).get(name, none) for name in ("theta_", "var_"))
        tables = vars(self).get("feature_log_prob_", [])
        self._verify()
        numeric = self._numeric_columns(), means, variances, self._has_gaps
        return Mixture(self._weights(), Columns(*numeric, self._coded_columns(), tables, is_whole))

    def _verify_tables(self) -> None:
        counts, logs = ([*map(np.shape, vars(self).get(name, ()))] for name in TABLE_STATE)
        self._require(counts == logs, "category_count_ or feature_log_prob_")

    def _verify(self) -> None:
        self._verify_tables()
        n_coded = len(self._coded_columns())
        self._require(len(vars(self).get("feature_log_prob_", ())) == n_coded, "feature_log_prob_")
        if "_moments" in self._state:
            shape = 3, len(self.classes_), self.n_features_in_ - n_coded
            self._require(self._moments.shape == shape, "theta_")
