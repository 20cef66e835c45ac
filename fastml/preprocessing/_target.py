"""Target encoding, with cross fitting."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.multiclass import type_of_target

from fastml._base import folds, params
from fastml._base.assembly import assemble
from fastml._base.categories import UNSEEN
from fastml._base.checks import check_one_value, check_products
from fastml._base.classes import CLASSES, encode_labels
from fastml._base.columns import Coded, Columns, open_columns
from fastml._base.dask_input import compute_together, reads_dask
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Each, Numbers, OrNone, Value
from fastml._base.text import is_text_series
from fastml._vectors import as_array
from fastml._warnings import warn
from fastml.preprocessing._encoder import (
    WORK_PER_CELL,
    Encoder,
    each_part,
    for_columns,
    locate,
    opened,
)
from fastml.preprocessing._vocabulary import Vocabulary
from fastml_kernels.data.distributed import by_part
from fastml_kernels.encoding.target import (
    Moments,
    merged,
    moments_of_classes,
    moments_of_values,
    shrunk_means,
)
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

Fold: TypeAlias = tuple[Ints, Ints]  # training rows and test rows
TARGET_TYPES = ("binary", "multiclass", "continuous")
_DEPRECATED = params.one_of("deprecated")
TABLES_PER_COLUMN = 8  # arrays of a column's categories by the classes that a fit holds at once
# Cross fitting stacks columns up to so many values, so that short ones share their time in Python.
STACK_CELLS = 2**15


def _has_fractions(y: Any) -> bool:
    """Return whether targets are continuous. Raise ValueError unless they are that or classes."""
    if is_text_series(y) and str(y.dtype) != "object":
        return False
    y = np.asarray(as_array(y, "y"))
    if y.size > len(y) or (y.dtype == object and not isinstance(y.flat[0], str)):
        raise ValueError(
            f"Unknown label type: Target type was inferred to be {type_of_target(y)!r}. "
            f"Only {TARGET_TYPES} are supported."
        )
    return y.dtype.kind == "f" and bool((y != np.trunc(y)).any())


class _Stack(NamedTuple):
    """Columns whose categories are numbered end to end. Unknown values are one more, the last."""

    codes: Ints  # (n_columns, n_rows)
    n_categories: int

    @classmethod
    def of(cls, located: Sequence[Coded], categories: Sequence[np.ndarray]) -> "_Stack":
        *starts, unknown = itertools.accumulate(map(len, categories), initial=0)
        codes = np.empty((len(located), len(located[0].codes)), np.int32)
        for (positions, rows), start, out in zip(located, starts, codes, strict=True):
            np.where(positions == UNSEEN, unknown, positions + start).take(
                rows, out=out, mode="wrap"
            )
        return cls(codes, unknown + 1)

    def moments(self, y: Floats, n_classes: int | None, rows: Ints) -> Moments:
        """Return the moments of some rows' targets, which are classes if they are multiclass."""
        if n_classes:
            return moments_of_classes(self.codes, self.n_categories, y, n_classes, rows)
        return moments_of_values(self.codes, self.n_categories, y, rows)


def _moments_of_part(
    known: Sequence[Vocabulary], n_classes: int | None, n_jobs: int | None, X: Columns, y: Floats
) -> list[Moments]:
    rows, y = np.arange(X.n_rows), y if n_classes else y.astype(float, copy=False)

    def of_column(j: int) -> Moments:
        stack = _Stack.of([locate(X, j, known[j])], [known[j].categories])
        return stack.moments(y, n_classes, rows)

    return for_columns(of_column, X, n_jobs)


class TargetEncoder(OneToOneFeatureMixin, Encoder):
    """Encode each category as its mean target, shrunk towards the mean of all the rows.

    `fit_transform` cross fits: it encodes each fold by the other folds, so that no row's own
    target reaches its features. Use it for the training rows, and not `fit` and then `transform`.

    Missing values are categories too: None is one, and NaN, NaT and pandas' NA are another. A value
    that is in no category gets the overall mean. A multiclass target gives each column an output
    for each class.

    Parameters
    ----------
    categories : "auto" or list of array-like, default="auto"
        Each column's categories. Numbers must be sorted, and NaN must come last. "auto" takes the
        sorted values of the training data.
    target_type : {"auto", "continuous", "binary", "multiclass"}, default="auto"
        What y holds. To "auto", whole numbers are classes, so name "continuous" for counts.
    smooth : "auto" or float, default="auto"
        The weight of the overall mean, in rows. "auto" is the empirical Bayes estimate: the
        target's variance in the category over its variance in all the rows.
    cv : int, splitter or iterable of splits, default=5
        The folds of `fit_transform`, which must hold out each row once. A number of folds is
        shuffled, and stratified for classes. For the same result each time, give a seeded splitter.
    shuffle : bool, default="deprecated"
        Whether a number of folds is shuffled. scikit-learn deprecates it in favour of a splitter.
    random_state : int, RandomState or None, default="deprecated"
        Seeds that shuffle, and is deprecated with it.
    n_jobs : int or None, default=None
        The number of threads. None uses all cores.
    verbose : int, default=0
        Whether fitting shows a progress bar.

    Attributes
    ----------
    encodings_ : list of ndarray
        The encoding of each category, from all the training rows, for each output column.
    categories_ : list of ndarray
        Each column's categories.
    target_type_ : str
        "continuous", "binary" or "multiclass".
    target_mean_ : float or ndarray of shape (n_classes,)
        The overall mean: of y, of the second class's indicator, or of each class's.
    classes_ : ndarray or None
        The sorted classes, or None for a continuous target.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if they are all text.

    Examples
    --------
    >>> from fastml.preprocessing import TargetEncoder
    >>> X, y = [["cat"]] * 3 + [["dog"]], [1.5, 2.0, 2.5, 6.0]
    >>> TargetEncoder(smooth=1).fit(X, y).transform([["cat"], ["dog"], ["emu"]])
    array([[2.25],
           [4.5 ],
           [3.  ]])
    """

    _rules: ClassVar = {
        **Encoder._rules,
        "target_type": params.one_of("auto", *TARGET_TYPES),
        "smooth": params.one_of("auto") | params.real(0),
        "cv": folds.CV | params.NONE,
        "shuffle": params.BOOLEAN | _DEPRECATED,
        "random_state": params.RANDOM_STATE | _DEPRECATED,
    }
    _state: ClassVar = {
        **Encoder._state,
        "encodings_": Each("outputs", Array("f", ("categories",))),
        "target_type_": Value(str),
        "target_mean_": Numbers(),
        "classes_": OrNone(CLASSES),  # a continuous target has none
    }

    target_type: str
    smooth: Any
    cv: Any
    shuffle: Any
    random_state: Any
    classes_: Any

    def __init__(
        self,
        categories: Any = "auto",
        target_type: str = "auto",
        smooth: float | str = "auto",
        cv: Any = 5,
        shuffle: bool | str = "deprecated",
        random_state: Any = "deprecated",
        *,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @property
    def _n_classes(self) -> int | None:
        return len(self.classes_) if self.target_type_ == "multiclass" else None

    def _verify(self) -> None:
        super()._verify()
        self._require(self.target_type_ in TARGET_TYPES, "target_type_")
        self._require((self.classes_ is None) == (self.target_type_ == "continuous"), "classes_")
        shape = (self._n_classes,) if self._n_classes else ()
        self._require(np.shape(self.target_mean_) == shape, "target_mean_")
        lengths = np.repeat(list(map(len, self.categories_)), self._n_classes or 1).tolist()
        self._require(list(map(len, self.encodings_)) == lengths, "encodings_")

    def _learn_target(self, y: Any, n_rows: int) -> Any:
        """Set the target's type and classes. Return its values, or its classes' codes."""
        owner, kind = type(self).__name__, self.target_type
        if kind == "auto" and y is not None and any(by_part(_has_fractions, y)):
            kind = "continuous"
        if kind == "continuous":
            self.classes_, y = None, check_one_value(y, n_rows, owner)
            check_products(max(-y.min(), y.max()), "y")
        else:
            self.classes_, y = encode_labels(y, n_rows, owner, takes_any_pair=kind == "binary")
        if kind == "auto":
            kind = "binary" if len(self.classes_) <= 2 else "multiclass"
        self.target_type_ = kind
        return y

    def _require_memory(self, n_rows_out: int) -> None:
        if n_classes := self._n_classes:
            sizes = list(map(len, self.categories_))
            n_values = 4 * sum(sizes) + TABLES_PER_COLUMN * max(sizes) + 2 * n_rows_out * len(sizes)
            advice = 'If y is a quantity, set target_type="continuous".'
            require_memory(8 * n_classes * n_values, f"Encoding {n_classes} classes", advice)

    def _shrunk(self, moments: Moments) -> tuple[Floats, Floats]:
        return shrunk_means(moments, None if isinstance(self.smooth, str) else float(self.smooth))

    def _keep_encodings(self, moments: Sequence[Moments]) -> None:
        tables, means = zip(*map(self._shrunk, moments), strict=True)
        whole = np.concatenate([table[:-1] for table in tables])
        by_column = np.split(whole, np.cumsum(list(map(len, self.categories_)))[:-1])
        self.encodings_ = [encoding.copy() for table in by_column for encoding in table.T]
        self.target_mean_ = means[0] if self._n_classes else means[0][0]

    @fits
    def fit(self, X: Any, y: Any) -> Any:
        """Learn each category's encoding from all the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Columns of text, numbers or dates, each of one kind. They may have missing values.
        y : array-like of shape (n_samples,)
            The targets: classes, or continuous values.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        X = opened(X, self.n_jobs)
        y = self._learn_target(y, X.shape[0])
        self._learn(X)
        self._require_memory(0)
        known = list(map(Vocabulary, self.categories_))
        of_part = functools.partial(_moments_of_part, known, self._n_classes, self.n_jobs)
        parts = each_part(of_part, X, y)
        self._keep_encodings([functools.reduce(merged, own) for own in zip(*parts, strict=True)])
        return self

    @property
    def _needs_frame(self) -> bool:
        """Whether the splitter is the user's own, which may read X and the labels themselves."""
        return hasattr(self.cv, "split") and not type(self.cv).__module__.startswith("sklearn.")

    def _splits(self, X: Any, y: Any, metadata: dict[str, Any]) -> Iterator[Fold]:
        from sklearn.model_selection import check_cv  # slow to import

        given = {"shuffle": self.shuffle, "random_state": self.random_state}
        if options := {name: own for name, own in given.items() if not isinstance(own, str)}:
            warn(
                "`TargetEncoder.shuffle` and `TargetEncoder.random_state` are deprecated in "
                "scikit-learn. Give `cv` a splitter that shuffles.",
                FutureWarning,
            )
        is_classifier = self.target_type_ != "continuous"
        splitter = check_cv(self.cv, y, classifier=is_classifier, **{"shuffle": True, **options})
        if metadata and not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"Passing {sorted(metadata)} to fit_transform is only supported if "
                "enable_metadata_routing=True, which you can set with `sklearn.set_config`."
            )
        routed = (
            process_routing(self, "fit_transform", **metadata).splitter.split if metadata else {}
        )
        return splitter.split(X, y, **routed)

    def _folds(self, X: Any, y: Any, targets: Floats, metadata: dict[str, Any]) -> Iterator[Fold]:
        """Yield each fold's training and test rows, and check that each row was tested once."""
        rows = np.arange(len(targets))
        if not self._needs_frame:
            X, y = rows, targets
            if self.classes_ is not None:  # short integers are stratified much sooner than labels
                y = targets.astype(np.min_scalar_type(len(self.classes_)))
        n_tested, is_tested = 0, np.zeros(len(rows), bool)
        for split in self._splits(X, y, metadata):
            train, test = (rows[own] for own in split)
            if not len(train):
                raise ValueError("A split of `cv` has no training rows.")
            n_tested, is_tested[test] = n_tested + len(test), True
            yield train, test
        if n_tested != len(rows) or not is_tested.all():
            raise ValueError(
                "Validation indices from `cv` must cover each sample index exactly once. "
                "Use a splitter such as KFold, whose folds do not overlap."
            )

    @fits
    def _cross_fit(self, X: Any, y: Any, metadata: dict[str, Any]) -> Columns:
        columns = open_columns(X, self.n_jobs)
        n_rows, n_features = columns.shape
        targets, located = self._learn_target(y, n_rows), self._learn_and_locate(columns)
        self._require_memory(n_rows)
        if not (n_classes := self._n_classes):
            targets = targets.astype(float, copy=False)
        n_threads = thread_count(self.n_jobs, WORK_PER_CELL * n_rows * n_features)
        groups, rows = spans(n_features, STACK_CELLS // n_rows), np.arange(n_rows)
        stacks = parallel_map(
            lambda g: _Stack.of(located[g], self.categories_[g]), groups, n_threads
        )
        self._keep_encodings(
            parallel_map(lambda s: s.moments(targets, n_classes, rows), stacks, n_threads)
        )
        outputs = np.empty((n_features, n_classes or 1, n_rows))

        def encode_fold(k: int, train: Ints, test: Ints) -> None:
            table, mean = self._shrunk(stacks[k].moments(targets, n_classes, train))
            table[-1] = mean
            for output, codes in zip(outputs[groups[k]], stacks[k].codes, strict=True):
                output[:, test] = table.take(codes.take(test), axis=0).T

        for train, test in self._folds(X, y, targets, metadata):
            encode = functools.partial(encode_fold, train=train, test=test)
            parallel_map(encode, range(len(stacks)), n_threads)
        return Columns(list(outputs.reshape(-1, n_rows)), None, n_rows)

    def _fit_transform_columns(self, X: Columns, y: Any) -> Columns:
        return self._cross_fit(X, y, {})

    @reads_dask
    def fit_transform(self, X: Any, y: Any, **params: Any) -> Any:
        """Fit, and return each fold of the rows as the other folds encode it.

        A Dask collection is computed, and its result is in memory.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Columns of text, numbers or dates, each of one kind. They may have missing values.
        y : array-like of shape (n_samples,)
            The targets: classes, or continuous values.
        **params : dict
            Metadata for the splitter, such as `groups`. It needs scikit-learn's metadata routing.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The encoded rows. A multiclass target gives n_features · n_classes columns.
        """
        X, y, *values = compute_together(X=X, y=y, **params)
        encoded = self._cross_fit(X, y, dict(zip(params, values, strict=True)))
        return assemble([encoded], n_jobs=self.n_jobs)

    def _encode(self, located: Sequence[Coded], n_rows: int) -> Columns:
        means, columns = np.atleast_1d(self.target_mean_), []
        for k, encoding in enumerate(self.encodings_):
            j, target = divmod(k, len(means))
            positions, codes = located[j]
            values = encoding.take(positions)
            values[positions == UNSEEN] = means[target]
            columns.append(Coded(values, codes))
        return Columns(columns, None, n_rows)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the columns' names, each joined with each class if the target is multiclass.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), default=None
            The names of the input columns. None is `feature_names_in_`, or else "x0", "x1" and so
            on.
        """
        names = self._input_names(input_features)
        if not self._n_classes:
            return names
        return np.array([f"{name}_{label}" for name in names for label in self.classes_], object)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router that sends the metadata of `fit_transform` to the splitter."""
        mapping = MethodMapping().add(caller="fit_transform", callee="split")
        return MetadataRouter(owner=self).add(splitter=self.cv, method_mapping=mapping)
