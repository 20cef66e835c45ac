"""The route that each shape and penalty takes, on both sides of every threshold."""

import pytest

from fastml_kernels.linear import plan
from fastml_kernels.linear.plan import Blocks, Hessian, Shape, Solver
from fastml_kernels.optimize.penalties import Penalty

NONE, L1, L2 = Penalty(), Penalty(l1=1), Penalty(l2=1)


def dense(n_samples, n_features):
    return Shape(n_samples, n_features, n_samples * n_features, is_sparse=False)


def sparse(n_samples, n_features, per_row=10):
    return Shape(n_samples, n_features, n_samples * per_row, is_sparse=True)


TABLE = [
    (plan.least_squares_solver, (dense(100, 100), NONE), Solver.TALL_QR),
    (plan.least_squares_solver, (dense(100, 101), L2), Solver.WIDE_GRAM),
    (plan.least_squares_solver, (dense(100, 101), Penalty(positive=True)), Solver.WIDE_GRAM),
    (plan.least_squares_solver, (dense(100, 101), Penalty(0, 1, True)), Solver.NEWTON),
    (plan.least_squares_solver, (sparse(5000, 500), L2), Solver.TALL_QR),
    (plan.least_squares_solver, (sparse(5000, 1024), L2), Solver.CONJUGATE_GRADIENTS_TRIAL),
    (plan.least_squares_solver, (sparse(5000, 1024), L2, 10), Solver.TALL_QR),
    (plan.least_squares_solver, (sparse(5000, 1024), L2, 1, True), Solver.TALL_QR),
    (plan.least_squares_solver, (sparse(5000, 1025), L2), Solver.NEWTON),
    (plan.reduces_to_qr_factor, (dense(5000, 128), 1), True),
    (plan.reduces_to_qr_factor, (dense(5000, 129), 1), False),
    (plan.reduces_to_qr_factor, (dense(5000, 1024), 100), True),
    (plan.reduces_to_qr_factor, (dense(5000, 1025), 100), False),
    (plan.reduces_to_qr_factor, (sparse(5000, 129), 100), False),
    (plan.reduces_to_qr_factor, (dense(50, 49), 1), False),
    (plan.elastic_net_solver, (dense(5000, 128), L1), Solver.NEWTON),
    (plan.elastic_net_solver, (dense(5000, 129), L1), Solver.PROXIMAL_GRADIENT_TRIAL),
    (plan.elastic_net_solver, (dense(5000, 129), L2), Solver.NEWTON),
    (plan.elastic_net_solver, (dense(500, 500), L1), Solver.NEWTON),
    (plan.path_solver, (dense(5000, 128), [L1], False), Solver.COORDINATE_PATH_TRIAL),
    (plan.path_solver, (dense(5000, 129), [L1], False), Solver.NEWTON),
    (plan.path_solver, (dense(5000, 129), [L1], True), Solver.COORDINATE_PATH_TRIAL),
    (plan.path_solver, (dense(5000, 129), [L1, L1], False), Solver.COORDINATE_PATH_TRIAL),
    (plan.path_solver, (dense(5000, 129), [L1, NONE], False), Solver.NEWTON),
    (plan.path_forms_scatter, (dense(5, 128), 1), True),
    (plan.path_forms_scatter, (dense(5000, 257), 2), False),
    (plan.path_forms_scatter, (dense(1024, 4096), 100), True),
    (plan.path_forms_scatter, (dense(1023, 4096), 100), False),
    (plan.path_forms_scatter, (dense(5000, 4097), 100), False),
    (plan.max_working_set, (dense(200, 9000),), 1600),
    (plan.max_working_set, (sparse(200, 9000),), 9000),
    (plan.logistic_folds_solver, (dense(1000, 10), L2, 2, 31), Solver.JOINT_FOLDS_TRIAL),
    (plan.logistic_folds_solver, (dense(1000, 10), L2, 2, 32), Solver.NEWTON),
    (plan.logistic_folds_solver, (dense(999, 10), L2, 2, 5), Solver.NEWTON),
    (plan.logistic_folds_solver, (dense(1000, 10), L1, 2, 5), Solver.NEWTON),
    (plan.logistic_folds_solver, (dense(1000, 10), L2, 3, 5), Solver.NEWTON),
    (plan.logistic_folds_solver, (sparse(1000, 10), L2, 2, 5), Solver.NEWTON),
    (plan.newton_hessian, (dense(10, 128), True), Hessian.FORMED),
    (plan.newton_hessian, (dense(5000, 129), True), Hessian.DEFERRED),
    (plan.newton_hessian, (dense(5000, 1024), False), Hessian.FORMED),
    (plan.newton_hessian, (dense(5000, 1025), False), Hessian.IMPLICIT),
    (plan.newton_hessian, (sparse(5000, 500), False), Hessian.IMPLICIT),
    (plan.working_set_solver, (dense(500, 5000), 1024), Solver.ACTIVE_SET),
    (plan.working_set_solver, (dense(500, 5000), 1025), Solver.COORDINATE_DESCENT),
    (plan.working_set_solver, (sparse(500, 5000), 600), Solver.ACTIVE_SET),
    (plan.working_set_solver, (sparse(500, 5000), 601), Solver.COORDINATE_DESCENT),
    (plan.reduces_to_row_space, (dense(1000, 3000), L2), True),
    (plan.reduces_to_row_space, (dense(1000, 2999), L2), False),
    (plan.reduces_to_row_space, (dense(10, 1024), L2), False),
    (plan.reduces_to_row_space, (dense(1025, 9000), L2), False),
    (plan.reduces_to_row_space, (dense(1000, 3000), Penalty(1, 1)), False),
    (plan.reduces_to_row_space, (sparse(1000, 3000), L2), False),
    (plan.logistic_solver, (dense(79_999, 4), L2, 2, "newton"), Solver.NEWTON),
    (plan.logistic_solver, (dense(80_000, 4), L1, 2, "newton"), Solver.SUBSAMPLED_NEWTON),
    (plan.logistic_solver, (dense(80_000, 17), L2, 2, "newton"), Solver.NEWTON),
    (plan.logistic_solver, (dense(80_000, 4), NONE, 2, "newton"), Solver.NEWTON),
    (plan.logistic_solver, (dense(80_000, 4), L2, 3, "newton"), Solver.PRECONDITIONED_LBFGS),
    (plan.logistic_solver, (dense(100, 129), L2, 2, "newton"), Solver.LBFGS_TRIAL),
    (plan.logistic_solver, (dense(100, 128), L2, 2, "newton"), Solver.NEWTON),
    (plan.logistic_solver, (dense(99, 129), L2, 2, "newton"), Solver.NEWTON),
    (plan.logistic_solver, (dense(100, 129), Penalty(1, 1), 2, "newton"), Solver.NEWTON),
    (plan.max_gathered_rows, (dense(9000, 191),), 0),
    (plan.max_gathered_rows, (dense(9000, 192),), 2048),
    (plan.logistic_solver, (dense(100, 499), L2, 2, "bfgs"), Solver.BFGS),
    (plan.logistic_solver, (dense(100, 500), L2, 2, "bfgs"), Solver.LBFGS),
    (plan.logistic_solver, (dense(100, 4), L1, 2, "bfgs"), Solver.LBFGS),
    (plan.logistic_solver, (dense(100, 4), L2, 3, "gd"), Solver.GRADIENT_DESCENT),
    (plan.softmax_blocks, (dense(5000, 119), 10), Blocks.ALL),
    (plan.softmax_blocks, (dense(5000, 120), 10), Blocks.EACH_CLASS),
    (plan.softmax_blocks, (dense(5000, 1000), 40), Blocks.DIAGONAL),
    (plan.softmax_blocks, (dense(5000, 1025), 3), Blocks.DIAGONAL),
    (plan.clusters_classes, (Blocks.EACH_CLASS, 10, 1), False),
    (plan.clusters_classes, (Blocks.EACH_CLASS, 128, 2), True),
    (plan.clusters_classes, (Blocks.EACH_CLASS, 129, 2), False),
    (plan.clusters_classes, (Blocks.ALL, 10, 2), False),
    (plan.tries_diagonal_first, (Blocks.ALL, 20), False),
    (plan.tries_diagonal_first, (Blocks.ALL, 21), True),
    (plan.tries_diagonal_first, (Blocks.EACH_CLASS, 5), True),
    (plan.logistic_outlier_distance, (L1, 2, "newton"), 1e5),
    (plan.logistic_outlier_distance, (L1, 3, "newton"), 300),
    (plan.logistic_outlier_distance, (NONE, 2, "newton"), 300),
    (plan.logistic_outlier_distance, (L2, 2, "bfgs"), 300),
    (
        plan.svc_solver,
        (sparse(500, 9000), L2, 2, "squared_hinge", "auto"),
        Solver.DUAL_DESCENT_TRIAL,
    ),
    (plan.svc_solver, (sparse(9000, 5000), L2, 2, "squared_hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (sparse(9000, 5000), L2, 2, "hinge", "auto"), Solver.DUAL_DESCENT_TRIAL),
    (plan.svc_solver, (sparse(500, 9000), L2, 2, "hinge", False), Solver.NEWTON),
    (plan.svc_solver, (sparse(500, 9000), L1, 2, "hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (sparse(500, 9000), L2, 2, "logistic", True), Solver.NEWTON),
    (plan.svc_solver, (dense(50, 128), L2, 2, "hinge", True), Solver.NEWTON),
    (
        plan.svc_solver,
        (dense(4096, 64), L2, 3, "squared_hinge", "auto"),
        Solver.COMPILED_NEWTON_TRIAL,
    ),
    (plan.svc_solver, (dense(4097, 64), L2, 3, "squared_hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (dense(70_000, 2), L2, 3, "squared_hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (dense(500, 129), L2, 3, "squared_hinge", "auto"), Solver.NEWTON),
    (
        plan.svc_solver,
        (dense(8192, 8), L2, 2, "squared_hinge", "auto"),
        Solver.COMPILED_NEWTON_TRIAL,
    ),
    (plan.svc_solver, (dense(8193, 2), L2, 2, "squared_hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (dense(8192, 9), L2, 2, "squared_hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (dense(500, 9), L1, 3, "squared_hinge", "auto"), Solver.NEWTON),
    (plan.svc_solver, (sparse(500, 20), L2, 3, "squared_hinge", "auto"), Solver.NEWTON),
]


@pytest.mark.parametrize(("function", "arguments", "expected"), TABLE)
def test_route(function, arguments, expected):
    assert function(*arguments) == expected


def test_the_table_reaches_every_route():
    assert {expected for _, _, expected in TABLE} >= {*Solver, *Hessian, *Blocks}
