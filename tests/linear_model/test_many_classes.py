import numpy as np
import pytest

from fastml import discriminant_analysis, linear_model, multiclass, svm
from fastml_kernels.runtime import capacity


@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(),
        svm.LinearSVC(),
        svm.LinearSVC(multi_class="crammer_singer"),
        linear_model.LogisticRegression(),
        linear_model.MaxEntClassifier(),
        linear_model.Perceptron(),
        linear_model.KernelPerceptron(),
        discriminant_analysis.LinearDiscriminantAnalysis(),
        discriminant_analysis.KernelDiscriminantAnalysis(),
        multiclass.ECOCClassifier(),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_ids_as_labels_are_refused_at_once(model, monkeypatch, random):
    monkeypatch.setattr(capacity, "memory_limit", lambda: 2**30)
    with pytest.raises(ValueError, match="labels may be ids"):
        model.fit(random.random((20_000, 3)), np.arange(20_000) % 19_000)
