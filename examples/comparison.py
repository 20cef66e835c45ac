"""Do four classifiers really differ? Friedman's and Nemenyi's tests, over five data sets."""

from matplotlib import pyplot
from sklearn import datasets
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml import naive_bayes, neighbors, plot, stats, svm, tree

models = {
    "SVM": make_pipeline(StandardScaler(), svm.SVC()),
    "neighbours": make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier()),
    "naive Bayes": naive_bayes.GaussianNB(),
    "stump": tree.DecisionTreeClassifier(max_depth=1),
}
names = ("iris", "wine", "breast_cancer", "digits")
data = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}
data["moons"] = datasets.make_moons(500, noise=0.2, random_state=0)

found = stats.compare_estimators(models, data, random_state=0)
print(f"Friedman: p = {found.test.pvalue:.4f}. These differ: {found.post_hoc.different_pairs}")
plot.critical_difference(found, ax=pyplot.subplots(figsize=(7, 3), layout="constrained")[1])
pyplot.savefig("comparison.png")
