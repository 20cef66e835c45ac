"""The choice of a solver for each linear model, from the data's shape and the penalty alone.

Every threshold between two routes is here. A route exists only if a right answer needs it, or if it
is 1.5 times as fast as the general one on real data. docs/linear.md has those measurements.
"""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from scipy import sparse

from fastml_kernels.optimize.penalties import Penalty

# The Hessian of up to FEW_FEATURES is always formed. That of up to MAX_HESSIAN_FEATURES is, if its
# Cholesky factor takes no more multiply-adds than MAX_CHOLESKY_PASSES over the data.
FEW_FEATURES, MAX_HESSIAN_FEATURES, MAX_CHOLESKY_PASSES = 128, 1024, 100
# Forming a Hessian takes about as long as one pass for every so many features.
FEATURES_PER_PASS = 32
# The Hessian of a larger working set of sparse features costs more than coordinate descent on them.
MAX_SPARSE_WORKING_SET = 600
# Factorising d features takes as long as d³ / CHOLESKY_SPEEDUP sparse values do in a pass, and
# starting a pass as long as PASS_OVERHEAD of them. Fewer than MIN_CG_PASSES seldom converge.
CHOLESKY_SPEEDUP, PASS_OVERHEAD, MIN_CG_PASSES = 100, 20_000, 30
# From so many features for each row, passes in the row space repay the rows' Gram matrix.
ROW_SPACE_RATIO = 3
# A subsample has so many rows for each feature, and so many at least. It repays its own fit if it
# takes at most one row in MIN_SUBSAMPLE_STRIDE.
SUBSAMPLE_PER_FEATURE, MIN_SUBSAMPLE, MIN_SUBSAMPLE_STRIDE = 600, 10_000, 8
# L-BFGS is tried on so many stored values for each feature. With fewer, its memory costs more than
# its passes. It may take a step for every so many features, which costs about three Hessians.
MIN_LBFGS_VALUES_PER_FEATURE, FEATURES_PER_LBFGS_STEP, MAX_LBFGS_STEPS = 100, 10, 100
# From so many features, up to so many rows of a Hessian are gathered before they are multiplied.
# Scattered among the others, each few of them would pay for a pass over the matrix.
MIN_GATHERED_FEATURES, MAX_GATHERED_ROWS = 192, 2048
# BFGS keeps a dense matrix for up to so many unknowns.
MAX_BFGS_UNKNOWNS = 1000
# The softmax's whole Hessian is factorised for up to so many unknowns. Beyond, each class's block
# is, if the blocks have at most so many entries in all.
MAX_COUPLED_UNKNOWNS, MAX_BLOCK_ENTRIES = 1200, 2**25
# After so many estimates of those blocks, clusters of classes get blocks too, which doubles their
# cost. Finding the clusters takes the cube of the classes, of which there may be so many.
PLAIN_BLOCK_ESTIMATES, MAX_CLUSTERED_CLASSES = 2, 128
# A preconditioner that costs more gradients than this waits until the diagonal has failed.
MAX_EAGER_PRECONDITIONER_COST = 20
# Dual coordinate descent that has taken so many passes is on badly scaled data.
MAX_DUAL_PASSES = 200
# A problem is small if its Hessian takes at most so many multiply-adds, on at most so many rows.
# Larger ones gain more from updating the Hessian than they lose in Python.
MAX_SMALL_HESSIAN_WORK, MAX_SMALL_ROWS = 2**24, 2**16
# A lone problem has no others to run beside it, so it is small only on so many rows and values.
MAX_LONE_ROWS, MAX_LONE_VALUES = 2**13, 2**16
# A small problem that has taken so many Newton steps needs continuation.
MAX_COMPILED_STEPS = 50
# No Gram matrix of more features is formed for coordinate descent.
MAX_GRAM_FEATURES = 4096
# Sweeping a Gram matrix is quicker than sweeping the rows, up to so many entries for each value.
ENTRIES_PER_VALUE = 4
# Folds are fitted together on so many rows for each feature, which keep their models close.
MIN_JOINT_ROWS_PER_FEATURE, MAX_JOINT_FOLDS = 100, 31
# The distances, in a feature's spreads, from which outliers call for continuation. A solver with
# only the Hessian's diagonal needs it from the lower one, and so does the test for separation.
OUTLIER_DISTANCE, MILD_OUTLIER_DISTANCE = 1e5, 300.0
# Features of more than this spread are nearly collinear if the others leave less than this fraction
# of one. A lower spread would make ordinary data pay for the test.
MIN_COLLINEAR_SPREAD, MAX_UNEXPLAINED = 1e4, 1e-3
# Below this fraction, even a Hessian's rounding hides what is left.
MAX_HIDDEN = 1e-5


class Shape(NamedTuple):
    """All that a plan knows of the data."""

    n_samples: int
    n_features: int
    n_stored: int  # values
    is_sparse: bool


def shape_of(rows: Any) -> Shape:
    """Return the shape of a matrix or of a row source."""
    n_samples, n_features = rows.shape
    is_sparse = sparse.issparse(rows) or getattr(rows, "is_sparse", False)
    return Shape(n_samples, n_features, n_stored=rows.size, is_sparse=is_sparse)


class Solver(Enum):
    """The routes. A *trial* hands the problem to the general solver if it stalls."""

    TALL_QR = auto()  # least_squares.py
    WIDE_GRAM = auto()  # least_squares.py
    CONJUGATE_GRADIENTS_TRIAL = auto()  # first_order.py
    PROXIMAL_GRADIENT_TRIAL = auto()  # first_order.py
    COORDINATE_PATH_TRIAL = auto()  # coordinate_path.py
    JOINT_FOLDS_TRIAL = auto()  # joint_folds.py
    LBFGS_TRIAL = auto()  # first_order.py
    DUAL_DESCENT_TRIAL = auto()  # dual_descent.py
    COMPILED_NEWTON_TRIAL = auto()  # small_problems.py
    NEWTON = auto()  # objective.py: plain or proximal, as the penalty needs
    SUBSAMPLED_NEWTON = auto()  # logistic.py
    PRECONDITIONED_LBFGS = auto()  # multinomial.py, as are the next three
    BFGS = auto()
    LBFGS = auto()
    GRADIENT_DESCENT = auto()
    ACTIVE_SET = auto()  # active_set.py, for one proximal Newton step
    COORDINATE_DESCENT = auto()  # proximal_step.py, for the same


class Hessian(Enum):
    """How Newton's method holds the Hessian."""

    FORMED = auto()  # as a matrix, for Cholesky's factorisation
    IMPLICIT = auto()  # as passes over the rows, for conjugate gradients or a working set
    DEFERRED = auto()  # implicit, until one step has cost more passes than forming it would


class Blocks(Enum):
    """The part of the softmax's Hessian that preconditions L-BFGS."""

    ALL = auto()
    EACH_CLASS = auto()
    DIAGONAL = auto()


def hessian_is_affordable(shape: Shape) -> bool:
    """Return whether to form and factorise an (n_features, n_features) matrix."""
    if shape.n_features <= FEW_FEATURES:
        return True
    is_quick = shape.n_features**3 / 3 <= MAX_CHOLESKY_PASSES * shape.n_stored
    return is_quick and shape.n_features <= MAX_HESSIAN_FEATURES


def newton_hessian(shape: Shape, may_defer: bool) -> Hessian:
    """Return the Hessian's form. Deferring it suits smooth losses with a penalty, and squares."""
    if not hessian_is_affordable(shape):
        return Hessian.IMPLICIT
    if may_defer and shape.n_features > FEW_FEATURES:
        return Hessian.DEFERRED
    return Hessian.FORMED


def passes_per_hessian(shape: Shape) -> float:
    """Return the passes over the rows that take as long as forming the Hessian."""
    return shape.n_features / FEATURES_PER_PASS


def max_gathered_rows(shape: Shape) -> int:
    """Return the most rows of a Hessian, or of its change, that are first copied together."""
    if shape.n_features < MIN_GATHERED_FEATURES:
        return 0
    return min(MAX_GATHERED_ROWS, shape.n_samples // 2)


def working_set_solver(shape: Shape, n_working: int) -> Solver:
    """Return the solver of a proximal Newton step on so many of the features."""
    limit = MAX_SPARSE_WORKING_SET if shape.is_sparse else MAX_HESSIAN_FEATURES
    return Solver.ACTIVE_SET if 0 < n_working <= limit else Solver.COORDINATE_DESCENT


def max_cg_passes(shape: Shape, n_targets: int) -> int:
    """Return the passes for each target that take as long as least squares' factorisation."""
    pass_cost = CHOLESKY_SPEEDUP * (shape.n_stored + PASS_OVERHEAD)
    return int(shape.n_features**3 / (pass_cost * n_targets))


def least_squares_solver(
    shape: Shape, penalty: Penalty, n_targets: int = 1, needs_factor: bool = False
) -> Solver:
    """Return the solver of least squares, under a penalty with no L1 term."""
    if not shape.is_sparse:
        if shape.n_features <= shape.n_samples:
            return Solver.TALL_QR
        return Solver.NEWTON if penalty.positive and penalty.l2 else Solver.WIDE_GRAM
    if shape.n_features > MAX_HESSIAN_FEATURES:
        return Solver.NEWTON
    if needs_factor or penalty.positive or max_cg_passes(shape, n_targets) < MIN_CG_PASSES:
        return Solver.TALL_QR
    return Solver.CONJUGATE_GRADIENTS_TRIAL


def reduces_to_qr_factor(shape: Shape, n_problems: int) -> bool:
    """Return whether the elastic net replaces the rows by their R factor, which problems share.

    A problem is one target under one penalty. The factor is dense, even if the rows are sparse.
    """
    n_sharing = 1 if shape.is_sparse else n_problems
    limit = min(FEW_FEATURES * n_sharing, MAX_HESSIAN_FEATURES, shape.n_samples - 2)
    return shape.n_features <= limit


def path_solver(shape: Shape, penalties: Sequence[Penalty], has_scatter: bool) -> Solver:
    """Return the elastic net's solver of a whole path. `NEWTON` takes a penalty at a time."""
    is_shared = len(penalties) > 1 or has_scatter or shape.n_features <= FEW_FEATURES
    if is_shared and all(penalty.l1 for penalty in penalties):
        return Solver.COORDINATE_PATH_TRIAL
    return Solver.NEWTON


def path_forms_scatter(shape: Shape, n_problems: int) -> bool:
    """Return whether coordinate descent on so many problems starts from all features' products."""
    if shape.n_features <= FEW_FEATURES:
        return True
    limit = min(FEW_FEATURES * n_problems, MAX_GRAM_FEATURES)
    return shape.n_features <= limit and shape.n_features**2 <= ENTRIES_PER_VALUE * shape.n_stored


def max_working_set(shape: Shape) -> int:
    """Return the most features that a path's coordinate descent moves."""
    if shape.is_sparse:
        return shape.n_features
    return min(
        max(2 * ENTRIES_PER_VALUE * shape.n_samples, MAX_HESSIAN_FEATURES), MAX_GRAM_FEATURES
    )


def elastic_net_solver(shape: Shape, penalty: Penalty) -> Solver:
    """Return the solver of the elastic net."""
    if penalty.l1 and FEW_FEATURES < shape.n_features < shape.n_samples:
        return Solver.PROXIMAL_GRADIENT_TRIAL
    return Solver.NEWTON


def may_search_signs(shape: Shape, penalty: Penalty) -> bool:
    """Return whether the elastic net's rows, or their R factor, are few enough to factorise."""
    n_rows = shape.n_features if shape.is_sparse else min(shape.n_samples, shape.n_features)
    return bool(penalty.l1) and n_rows <= MAX_HESSIAN_FEATURES


def reduces_to_row_space(shape: Shape, penalty: Penalty) -> bool:
    """Return whether logistic regression works in the span of its few, long rows."""
    is_ridge = bool(penalty.l2) and penalty.is_smooth
    is_wide = shape.n_features >= max(ROW_SPACE_RATIO * shape.n_samples, MAX_HESSIAN_FEATURES + 1)
    return is_ridge and is_wide and not shape.is_sparse and shape.n_samples <= MAX_HESSIAN_FEATURES


def subsample_stride(shape: Shape) -> int:
    """Return the number of rows for each one that a subsample takes."""
    return shape.n_samples // max(MIN_SUBSAMPLE, SUBSAMPLE_PER_FEATURE * shape.n_features)


def quasi_newton_solver(n_unknowns: int, penalty: Penalty) -> Solver:
    """Return the form of BFGS. OWL-QN, for the L1 penalty, takes the limited-memory one."""
    return Solver.BFGS if n_unknowns <= MAX_BFGS_UNKNOWNS and not penalty.l1 else Solver.LBFGS


def softmax_solver(shape: Shape, penalty: Penalty, n_classes: int, method: str) -> Solver:
    """Return the solver of a model with coefficients for each class, for the user's method."""
    if method == "gd":
        return Solver.GRADIENT_DESCENT
    if method == "bfgs":
        return quasi_newton_solver(n_classes * (shape.n_features + 1), penalty)
    return Solver.PRECONDITIONED_LBFGS


def logistic_solver(shape: Shape, penalty: Penalty, n_classes: int, method: str) -> Solver:
    """Return the solver of logistic regression, for the user's method."""
    if n_classes > 2 or method != "newton":
        return softmax_solver(shape, penalty, n_classes, method)
    # Without a penalty, a subsample may be separable where the rows are not.
    is_long = subsample_stride(shape) >= MIN_SUBSAMPLE_STRIDE
    if is_long and hessian_is_affordable(shape) and not penalty.is_zero:
        return Solver.SUBSAMPLED_NEWTON
    is_wide = FEW_FEATURES < shape.n_features <= shape.n_stored / MIN_LBFGS_VALUES_PER_FEATURE
    if is_wide and penalty.l2 and penalty.is_smooth:
        return Solver.LBFGS_TRIAL
    return Solver.NEWTON


def logistic_folds_solver(shape: Shape, penalty: Penalty, n_classes: int, n_folds: int) -> Solver:
    """Return the solver of a cross-validation's Newton steps. `NEWTON` takes a fold at a time."""
    is_tall = shape.n_samples >= MIN_JOINT_ROWS_PER_FEATURE * shape.n_features
    is_binary_ridge = n_classes == 2 and bool(penalty.l2) and penalty.is_smooth
    has_hessian = not shape.is_sparse and hessian_is_affordable(shape)
    if is_tall and is_binary_ridge and has_hessian and n_folds <= MAX_JOINT_FOLDS:
        return Solver.JOINT_FOLDS_TRIAL
    return Solver.NEWTON


def max_lbfgs_steps(shape: Shape) -> int:
    """Return the steps after which a trial of L-BFGS hands over to Newton's method."""
    return min(MAX_LBFGS_STEPS, shape.n_features // FEATURES_PER_LBFGS_STEP)


def softmax_blocks(shape: Shape, n_classes: int) -> Blocks:
    """Return the most of the softmax's Hessian that can be factorised."""
    width = shape.n_features + 1
    if n_classes * width <= MAX_COUPLED_UNKNOWNS:
        return Blocks.ALL
    if shape.n_features <= MAX_HESSIAN_FEATURES and n_classes * width**2 <= MAX_BLOCK_ENTRIES:
        return Blocks.EACH_CLASS
    return Blocks.DIAGONAL


def clusters_classes(blocks: Blocks, n_classes: int, n_estimates: int) -> bool:
    """Return whether the preconditioner that follows so many others has blocks for clusters."""
    is_slow = blocks is Blocks.EACH_CLASS and n_estimates >= PLAIN_BLOCK_ESTIMATES
    return is_slow and n_classes <= MAX_CLUSTERED_CLASSES


def tries_diagonal_first(blocks: Blocks, cost: float) -> bool:
    """Return whether a preconditioner that costs so many gradients waits for the diagonal's try."""
    return blocks is not Blocks.ALL or cost > MAX_EAGER_PRECONDITIONER_COST


def logistic_outlier_distance(penalty: Penalty, n_classes: int, method: str) -> float:
    """Return the distance, in spreads, from which logistic regression needs continuation."""
    has_hessian = method == "newton" and not (penalty.l1 and n_classes > 2)
    return OUTLIER_DISTANCE if has_hessian and not penalty.is_zero else MILD_OUTLIER_DISTANCE


def min_collinear_spread(penalty: Penalty) -> float:
    """Return the spread below which the penalty leaves no use for a difference that is hidden."""
    return MIN_COLLINEAR_SPREAD * min(1.0, max(penalty.l1, math.sqrt(penalty.l2)))


def svc_solver(
    shape: Shape, penalty: Penalty, n_classes: int, loss: str, dual: bool | str
) -> Solver:
    """Return the solver of a linear SVM. `dual` is the user's wish, or "auto"."""
    if dual == "auto":
        dual = loss == "hinge" or shape.n_samples < shape.n_features
    has_dual = loss in ("hinge", "squared_hinge") and not penalty.l1
    if dual and has_dual and not hessian_is_affordable(shape):
        return Solver.DUAL_DESCENT_TRIAL
    is_small = (
        shape.n_features <= FEW_FEATURES
        and shape.n_samples <= MAX_SMALL_ROWS
        and shape.n_samples * shape.n_features**2 <= MAX_SMALL_HESSIAN_WORK
    )
    if n_classes == 2:
        is_small &= shape.n_samples <= MAX_LONE_ROWS and shape.n_stored <= MAX_LONE_VALUES
    is_smooth = loss == "squared_hinge" and penalty.is_smooth
    if is_small and is_smooth and not shape.is_sparse:
        return Solver.COMPILED_NEWTON_TRIAL
    return Solver.NEWTON
