import numpy as np
import pytest
from scipy import sparse
from sklearn import svm as peer
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

import fastml
from fastml import svm
from fastml._convert import to_predictor
from tests.convert.checks import (
    assert_close,
    assert_same_answers,
    check_both_ways,
    exported,
    imported,
    quietly,
    table,
)


@pytest.mark.sweep
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("task", [2, 4, "regression"])
def test_kernels(kernel, container, task, tmp_path):
    X, codes, y, queries = table(3 if task == "regression" else task)
    X, queries = (container(rows * (abs(rows) > 0.5)) for rows in (X, queries))
    if task == "regression":
        ours = svm.SVR(kernel=kernel, coef0=0.3)
    else:
        ours, y = svm.SVC(kernel=kernel, coef0=0.3, decision_function_shape="ovo"), codes
    theirs, _ = check_both_ways(ours, X, y, queries, tmp_path)
    assert_close(theirs.dual_coef_, ours.dual_coef_)
    if kernel == "linear":
        assert_close(theirs.coef_, ours.coef_)


@pytest.mark.parametrize("kind", [svm.SVC, svm.SVR])
def test_precomputed_and_callable_kernels(kind):
    X, y, _, queries = table()
    check_both_ways(kind(kernel="precomputed"), rbf_kernel(X), y, rbf_kernel(queries, X))
    check_both_ways(kind(kernel=rbf_kernel), X, y, queries)


def test_our_kernel_function_becomes_scikit_learns():
    assert exported(svm.SVC(kernel=fastml.metrics.pairwise_kernels)).kernel is pairwise_kernels


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_no_support_vectors(container):
    X, _, y, queries = table()
    _, back = check_both_ways(svm.SVR(epsilon=100), container(X), y, container(queries))
    assert not len(back.support_)


def test_the_kernel_is_that_of_the_fit():
    X, y, _, queries = table()
    ours = svm.SVC().fit(X, y).set_params(kernel="poly", gamma=7)
    assert_same_answers(exported(ours), ours, queries)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_are_refused_with_advice_that_works(n_classes):
    X, y, _, queries = table(n_classes)
    ours = svm.SVC(probability=True, random_state=0).fit(X, y)
    theirs = quietly(peer.SVC(probability=True, random_state=0).fit, X, y)
    for model, convert in ((ours, exported), (theirs, imported)):
        with pytest.raises(ValueError, match=r"SVC .* probability=True"):
            convert(model)
        converted = convert(model.set_params(probability=False))
        assert not hasattr(converted, "predict_proba")
        assert_close(converted.decision_function(queries), model.decision_function(queries), 1e-9)


def test_a_predictor_never_has_libsvms_probabilities():
    X, y, _, queries = table(3)
    ours, pairs = svm.SVC(probability=True, random_state=0).fit(X, y), []
    with pytest.raises(ValueError, match=r"SVC .* probability=True"):
        to_predictor(ours)
    theirs = to_predictor(ours, lambda *pair: pairs.append(pair))
    assert pairs == [(ours, theirs)]
    with pytest.raises(NotFittedError):
        theirs.predict_proba(queries)


def test_a_linear_kernel_far_from_zero_is_refused():
    X, y, _, _ = table()
    with pytest.raises(ValueError, match=r"far from zero.*StandardScaler"):
        fastml.to_sklearn(svm.SVC(kernel="linear").fit(X + 1.7e9, y))


def test_a_radial_kernel_far_from_zero_converts():
    X, y, _, queries = table()
    ours = svm.SVC(gamma=0.2).fit(X + 1.7e9, y)
    assert_same_answers(exported(ours), ours, queries + 1.7e9, 1e-6)


def test_the_laplacian_kernel_is_refused():
    X, y, _, _ = table()
    for convert in (fastml.to_sklearn, to_predictor):
        with pytest.raises(ValueError, match="does not take kernel='laplacian'"):
            convert(svm.SVC(kernel="laplacian").fit(X, y))


def test_the_hinge_gets_the_dual_solver():
    X, y, _, queries = table()
    check_both_ways(svm.LinearSVC(loss="hinge", dual=False, random_state=0), X, y, queries)


@pytest.mark.parametrize("settings", [{"loss": "logistic"}, {"loss": "hinge", "penalty": "l1"}])
def test_a_loss_that_liblinear_lacks_is_refused(settings):
    with pytest.raises(ValueError, match=f"does not take loss='{settings['loss']}'"):
        fastml.to_sklearn(svm.LinearSVC(**settings))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("kind", [svm.NuSVC, svm.NuSVR, svm.OneClassSVM])
def test_nu_machines(kind, kernel, container):
    X, y, _, queries = table(3)
    check_both_ways(kind(kernel=kernel, nu=0.6), container(X + 1), y, container(queries + 1))
