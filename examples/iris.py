"""A perceptron's separating line, and the regions of naive Bayes, on the iris flowers."""

from matplotlib import pyplot
from sklearn.datasets import load_iris

from fastml import plot
from fastml.linear_model import Perceptron
from fastml.naive_bayes import GaussianNB

iris = load_iris(as_frame=True)
X, y = iris.data[["sepal length (cm)", "sepal width (cm)"]], iris.target_names[iris.target]
_, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")

# The first two kinds can be separated, so the perceptron ends with no row on the wrong side.
perceptron = Perceptron(tol=None).fit(X[:100], y[:100])
accuracy = perceptron.score(X[:100], y[:100])
print(f"perceptron: {perceptron.n_updates_} updates, accuracy {accuracy:.2f}")
plot.decision_regions(perceptron, X[:100], y[:100], ax=left).set_title("Perceptron")

bayes = GaussianNB().fit(X, y)
print(f"naive Bayes: accuracy {bayes.score(X, y):.2f}")
plot.decision_regions(bayes, X, y, ax=right).set_title("Naive Bayes")
pyplot.savefig("iris.png")
