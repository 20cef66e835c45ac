import numpy as np

from fastml.linear_model import KernelPerceptron, Perceptron
from fastml.metrics import pairwise_kernels
from fastml.svm import SVC
from tests.textbook.facts import Example


def visit(model, example, row):
    return model.partial_fit(example.X[row - 1 : row], example.y[row - 1 : row], classes=[-1, 1])


def test_primal_perceptron():
    example = Example("perceptron_primal")
    model = Perceptron(eta0=example.settings["learning_rate"], shuffle=False).fit(
        example.X, example.y
    )
    example.check("w", model.coef_[0])
    example.check("b", model.intercept_[0])
    assert model.n_updates_ == len(example.expected["updated_rows"]["value"])


def test_each_update_of_the_primal_perceptron():
    example, model, rows, points = Example("perceptron_primal"), Perceptron(), [], []
    for row in [1, 2, 3] * 7:
        if visit(model, example, row).n_updates_ > len(rows):
            rows.append(row)
            points.append([*model.coef_[0], *model.intercept_])
    example.check("updated_rows", rows)
    example.check("w1_w2_b_after_each_update", points)


def test_another_order_finds_another_plane():
    example, model = Example("perceptron_other_order"), Perceptron()
    for row in example.settings["update_rows"]:
        visit(model, example, row)
    example.check("w", model.coef_[0])
    example.check("b", model.intercept_[0])


def test_dual_perceptron():
    example = Example("perceptron_dual")
    gram = pairwise_kernels(example.X)
    example.check("gram", gram)
    linear = KernelPerceptron(shuffle=False).fit(example.X, example.y)
    example.check("w", linear.coef_[0])
    for model in linear, KernelPerceptron(kernel="precomputed", shuffle=False).fit(gram, example.y):
        example.check("alpha", model.alpha_[0])
        example.check("b", model.intercept_[0])
        assert model.n_updates_ == len(example.expected["updated_rows"]["value"])


def test_hard_margin():
    example = Example("svm_hard_margin")
    model, alpha = SVC(kernel="linear", C=np.inf).fit(example.X, example.y), np.zeros(3)
    alpha[model.support_] = np.abs(model.dual_coef_[0])
    example.check("w", model.coef_[0])
    example.check("b", model.intercept_[0])
    example.check("alpha", alpha)
    example.check("support_rows", sorted(model.support_ + 1))
    example.check("dual_minimum", -model.dual_objective_[0])
    example.check("margin", model.margin_[0])
