import pickle

from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastml
from fastml.decomposition import PCA
from fastml.svm import SVC
from tests.convert.checks import table
from tests.processes import run_python

X, CODES, _, QUERIES = table()


def test_a_converted_model_unpickles_where_fastml_is_absent(tmp_path):
    ours = GridSearchCV(make_pipeline(PCA(3), SVC()), {"svc__C": [1, 2]}, cv=2).fit(X, CODES)
    (tmp_path / "model").write_bytes(pickle.dumps((fastml.to_sklearn(ours), QUERIES)))
    code = """
        import pickle, sys
        sys.modules.update(fastml=None, fastml_kernels=None, numba=None)
        model, X = pickle.load(open("model", "rb"))
        print(model.predict(X).tolist())
    """
    assert run_python(code, tmp_path) == str(ours.predict(QUERIES).tolist())
