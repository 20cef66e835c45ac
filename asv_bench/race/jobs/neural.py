"""Neural networks."""

from functools import partial

from asv_bench.benchmarks._data import blobs, split_table
from asv_bench.benchmarks._real_data import fashion_in_unit_range, fashion_mnist
from asv_bench.race.job import Goal, Job, fit, score
from asv_bench.race.peers import MINISOM, SCIKIT_LEARN


def mlp(load, **settings):
    return partial(fit, load, "neural_network.MLPClassifier", score, random_state=0, **settings)


def rbm(find):
    """The quality is the pseudo-likelihood of test images, by one judge for all."""
    X, _, X_test, _ = fashion_mnist()
    X = 1.0 * (X[:10_000] > 127)
    model = find("neural_network.BernoulliRBM")(learning_rate=0.02, n_iter=3, random_state=0)

    def pseudo_likelihood(model):
        judge = SCIKIT_LEARN.find("neural_network.BernoulliRBM")(random_state=0)
        vars(judge).update({k: v for k, v in vars(model).items() if k.endswith("_")})
        return judge.score_samples(1.0 * (X_test > 127)).mean()

    return lambda: model.fit(X), pseudo_likelihood


def self_organizing_map(load, shape, find):
    X = load()
    model = find("neural_network.SelfOrganizingMap")(
        shape, n_epochs=5, final_sigma=1, random_state=0
    )
    return lambda: model.fit(X), lambda fitted: fitted.quantization_error(X)


REAL = {
    "mlp-images": Job(
        "30k Fashion images, layers of 256 and 128, 5 epochs",
        mlp(partial(fashion_in_unit_range, 30_000), hidden_layer_sizes=(256, 128), max_iter=5),
        "accuracy",
        goal=Goal(2.5),
    ),
}
GENERATED = {
    "mlp": Job(
        "100k × 32 float32, 100 hidden units, 10 epochs",
        mlp(partial(split_table, 100_000), max_iter=10),
        "accuracy",
        goal=Goal(6),
    ),
}
OTHERS = {
    "rbm": Job("10k binary Fashion images, 256 units, 3 epochs", rbm, "pseudo-likelihood"),
    "som": Job(
        "20k × 32, a map of 10 × 10, 5 epochs online",
        partial(self_organizing_map, lambda: blobs(20_000, 32)[0], (10, 10)),
        "quantisation error",
        (MINISOM,),
    ),
    "som-fashion": Job(
        "4k × 784, a map of 15 × 15, 5 epochs online",
        partial(self_organizing_map, lambda: fashion_mnist()[0][:4000].astype(float), (15, 15)),
        "quantisation error",
        (MINISOM,),
    ),
}
