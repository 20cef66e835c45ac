import datetime
import errno
import io
import json
import os
import re
import struct

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import fastml
from fastml import ensemble, hmm, model_selection, naive_bayes, neighbors, svm, tree
from fastml._saving import migrations
from tests.estimators import answers, assert_same
from tests.processes import needs_fork
from tests.saving.files import again, assert_survives_forging, members, write
from tests.saving.models import GOLDEN, MODELS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(40, 2))
y = np.array(['a "b"\n', "ü/../$"])[(X[:, 0] > 0).astype(int)]
NEWEST = GOLDEN / str(migrations.VERSION)


def described(model):
    """Return its repr, without the addresses of the objects that have no other."""
    return re.sub(r" at 0x\w+", "", model.__repr__(N_CHAR_MAX=10**6))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_comes_back(name, path):
    fit, ask, rows = MODELS[name]
    loaded = again(model := fit(), path)
    assert (type(loaded), described(loaded)) == (type(model), described(model))
    assert vars(loaded).keys() == vars(model).keys() - {"_checked_cv_orig"}  # only `fit` reads it
    assert_same(ask(loaded, rows), ask(model, rows))
    assert described(again(clone(model), path)) == described(model)
    assert (NEWEST / f"{name}.fastml").exists(), "Run: python -m tests.saving.models"


@pytest.mark.parametrize(
    "file", sorted(GOLDEN.glob("*/*.fastml")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_golden_files_keep_their_answers(file):
    expected = dict(np.load(file.with_suffix(".npz")))
    found = MODELS[file.stem][1](fastml.load(file), expected.pop("X"))
    assert_same(found, expected, 1e-5 if "Conv" in file.stem else 1e-9)  # CPUs round differently


@pytest.mark.parametrize(
    "model",
    [
        ensemble.BaggingClassifier(
            ensemble.AdaBoostClassifier(n_estimators=2), 2, random_state=np.random.RandomState(0)
        ),
        ensemble.RandomForestClassifier(
            np.int64(2),
            class_weight={y[0]: 2.0},
            categorical_features=pd.Index(["day", "bin", "kind"]),
        ),
        ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
        model_selection.GridSearchCV(
            tree.DecisionTreeClassifier(),
            [{"max_depth": [1, None]}, {"ccp_alpha": np.array([0.1])}],
            scoring=["accuracy", "f1_macro"],
            refit="accuracy",
            cv=model_selection.RepeatedKFold(n_splits=2, n_repeats=1),
        ),
    ],
)
def test_nested_models_of_raw_frames(model, path):
    days = pd.Categorical([datetime.date(2020, 1, 1 + i % 3) for i in range(40)])
    frame = pd.DataFrame(
        {
            "day": days,
            "bin": pd.cut(X[:, 0], 4),
            "kind": y,
            "x": np.where(X[:, 1] > 1, np.nan, X[:, 1]),
        }
    )
    loaded = again(model.fit(frame, pd.Series(y)), path)
    assert_same(answers(loaded, frame), answers(model, frame))
    assert loaded.score(frame, y) == model.score(frame, y)


def test_sparse_rows_hand_set_models_and_settings(path):
    model = svm.SVC(C=np.float32(2)).fit(sparse.csr_array(X), y)
    assert_same(answers(again(model, path), X), answers(model, X))
    chain = hmm.CategoricalHMM(2)
    chain.startprob_, chain.transmat_, chain.emissionprob_ = [1, 0], np.eye(2), [[0.3, 0.7], [1, 0]]
    assert again(chain, path).score([[0], [1]]) == chain.score([[0], [1]])
    steps = (
        make_pipeline(StandardScaler(), fastml.decomposition.PCA(1))
        .set_output(transform="pandas")
        .fit(X)
    )
    assert again(steps, path).transform(X).equals(steps.transform(X))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (
            neighbors.KNeighborsClassifier(weights=lambda distances: 1 / distances),
            r"model\.weights is the function <lambda>.*NumPy ufunc",
        ),
        (
            ensemble.BaggingClassifier(QuadraticDiscriminantAnalysis()),
            r"model\.estimator is .*QuadraticDiscriminantAnalysis.*docs/saving\.md",
        ),
        (
            make_pipeline(StandardScaler(), svm.SVC(kernel=lambda a, b: a @ b.T)),
            r"model\.steps\['svc'\]\.kernel is",
        ),
        (
            make_union(make_column_transformer((FunctionTransformer(np.fliplr), [0, 1]))),
            r"list\['columntransformer'\]\.transformers\['functiontransformer'\]\.func is",
        ),
        (
            GridSearchCV(svm.SVC(), {}, cv=KFold(2).split(X)),
            r"model\.cv is .*generator.*cv=5",
        ),
        (make_column_transformer(("passthrough", lambda X: [0])), "lambda.*make_column_selector"),
        (type("Bayes", (naive_bayes.GaussianNB,), {})(), "Bayes.*use GaussianNB itself"),
        (type("StandardScaler", (StandardScaler,), {})(), "use StandardScaler itself"),
    ],
)
def test_what_cannot_be_stored_is_named(model, words, path):
    path.write_text("old")
    with pytest.raises(TypeError, match=words):
        fastml.save(model.fit(X, y), path)
    assert path.read_text() == "old"


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fastml.save(naive_bayes.GaussianNB().fit(X, y), path)
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.fastml"):
        fastml.save(svm.SVC(), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == old


@needs_fork
def test_a_crash_leaves_the_old_file(path, monkeypatch):
    fastml.save(model := naive_bayes.GaussianNB().fit(X, y), path)
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", lambda _: os._exit(0))
    if not (child := os.fork()):
        fastml.save(svm.SVC(), path)
    os.waitpid(child, 0)
    assert path.read_bytes() == old
    assert_array_equal(fastml.load(path).predict(X), model.predict(X))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes, and links need a privilege.")
def test_saving_keeps_a_link_and_a_mode(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    fastml.save(svm.SVC(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, type(fastml.load(path))) == (
        True,
        0o600,
        svm.SVC,
    )


def set_acl(path, kind, rights):
    """Let the owner read and write, one other user have these rights, and nobody else any."""
    anyone = 2**32 - 1
    entries = [(1, 6, anyone), (2, rights, 4321), (4, 0, anyone), (16, 6, anyone), (32, 0, anyone)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no ACLs")


def access_to(path):
    return path.stat().st_mode, {name: os.getxattr(path, name) for name in os.listxattr(path)}


@pytest.mark.parametrize("has_own_acl", [False, True])
def test_a_replaced_file_keeps_its_acl_and_takes_none_from_the_folder(path, has_own_acl):
    path.touch(0o640)
    if has_own_acl:
        set_acl(path, "access", rights=2)
    set_acl(path.parent, "default", rights=6)
    before = access_to(path)
    fastml.save(svm.SVC(), path)
    assert access_to(path) == before


@pytest.mark.parametrize(("old", "new"), [(0o660, 0o600), (0o664, 0o644), (0o606, 0o600)])
def test_a_groups_rights_do_not_pass_to_another_group(path, old, new, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path.touch()
    path.chmod(old)
    try:
        os.chown(path, -1, path.stat().st_gid + 1)
    except (AttributeError, PermissionError):
        pytest.skip("this user has no other group")
    monkeypatch.setattr(os, "chown", refuse)
    fastml.save(svm.SVC(), path)
    assert path.stat().st_mode & 0o777 == new


def test_a_file_that_may_not_be_written_is_not_replaced(path, monkeypatch):
    path.write_text("old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to anything
    with pytest.raises(PermissionError, match=r"model\.fastml"):
        fastml.save(svm.SVC(), path)
    assert path.read_text() == "old"


def test_paths(path):
    fastml.save(svm.SVC(), bytes(path))
    (plain := path.with_name("plain")).touch()
    assert (type(fastml.load(bytes(path))), path.stat().st_mode) == (svm.SVC, plain.stat().st_mode)
    with pytest.raises(FileNotFoundError, match=r"nowhere[/\\]+model'"):
        fastml.save(svm.SVC(), path.parent / "nowhere" / "model")
    with pytest.raises(ValueError, match="not a plain file"):
        fastml.save(svm.SVC(), path.parent)
    with pytest.raises(TypeError, match="PathLike"):
        fastml.load(io.BytesIO(path.read_bytes()))


def test_a_model_that_would_not_load_is_not_saved(path):
    model = tree.DecisionTreeClassifier().fit(X, y)
    model.classes_ = np.arange(3)
    with pytest.raises(ValueError, match="damaged"):
        fastml.save(model, path)
    assert not path.exists()


def test_members_do_not_repeat_what_they_share(path):
    frame = pd.DataFrame({"place": y + " in the north", "x": X[:, 1]})
    model = ensemble.RandomForestClassifier(9, random_state=0).fit(frame, y)
    model[4].set_params(min_samples_split=1.0, min_samples_leaf=2, verbose=False)
    loaded = again(model, path)
    assert members(path)["manifest.json"].count(b"in the north") == 2 * 2  # its own, and a tree's
    assert [repr(m.get_params()) for m in loaded] == [repr(m.get_params()) for m in model]
    assert_same(answers(loaded, frame), answers(model, frame))


def test_a_later_release_is_blamed_for_an_unknown_parameter(path):
    fastml.save(svm.SVC(), path)
    manifest = json.loads(members(path)["manifest.json"]) | {"written_by": "99.0"}
    manifest["model"]["object"]["params"]["novelty"] = 1
    write(path, {"manifest.json": json.dumps(manifest)})
    with pytest.raises(ValueError, match=r"(?s)novelty.*fastml 99\.0 wrote it.*upgrade"):
        fastml.load(path)


@pytest.mark.parametrize(
    ("member", "old", "new", "words"),
    [
        ("manifest.json", b'"fastml","version":1', b'"other","version":9', "names no format"),
        ("manifest.json", b'"version":1', b'"version":99', "newer"),
        ("manifest.json", b"fastml.cluster.KMeans", b"os.path.abspath", "does not list"),
        ("manifest.json", b"fastml.cluster.KMeans", b"fastml.cluster.k_means", "does not list"),
        ("manifest.json", b"[3,3]", b"[3,2000000000]", "claims an array"),
        ("manifest.json", b'"attributes":{}', b'"attributes":{"predict":1}', "no attribute"),
        ("manifest.json", b'"n_jobs":null', b'"n_jobs":"all"', "n_jobs"),
        ("f8.npy", b"(9,), }" + b" " * 12, b"(9000000000000,), }", "claims"),
        ("f8.npy", b"'<f8'", b"'|O' ", "claims"),
    ],
)
def test_altered_files(member, old, new, words, path):
    contents = members(GOLDEN / "1" / "KMeans.fastml")
    assert old in contents[member]
    write(path, {**contents, member: contents[member].replace(old, new)})
    with pytest.raises(ValueError, match=words):
        fastml.load(path)


def test_format_1_names_the_classes_that_it_had():
    scaler, search = fastml.load(GOLDEN / "1" / "scaled_search.fastml")
    assert (type(scaler), type(search.cv)) == (StandardScaler, model_selection.RepeatedKFold)
    assert type(search) is model_selection.GridSearchCV
    assert isinstance(search, GridSearchCV)


def test_the_parts_of_format_1_that_no_golden_model_has():
    normalizer, frozen, constant, *searches = fastml.load(GOLDEN / "parts-1.fastml")
    assert normalizer.transform([[1, 3]]).tolist() == [[0.25, 0.75]]
    assert frozen.fit([[1, 1]], [0]).transform([[2, 2]]).tolist() == [[0.25, 0.5]]
    assert constant.predict([[5, 5]]).tolist() == [[1, 0]]
    assert [repr(search.cv) for search in searches] == [
        repr(model_selection.Bootstrap(3, random_state=0)),
        repr(model_selection.KFold(3, shuffle=True, random_state=0)),
        repr(model_selection.LeaveOneOut()),
        repr(model_selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=3, random_state=0)),
    ]


@pytest.mark.parametrize("name", ["scaled_search", "Pipeline", "StackingClassifier"])
def test_a_model_of_format_1_can_be_saved_again(name, path):
    _, ask, rows = MODELS[name]
    model = fastml.load(GOLDEN / "1" / f"{name}.fastml")
    assert_same(ask(again(model, path), rows), ask(model, rows))


def test_earlier_formats_are_migrated(path, monkeypatch):
    def renamed(manifest, _):
        return json.loads(json.dumps(manifest).replace('"n_clusters": 3', '"n_clusters": 4'))

    monkeypatch.setattr(migrations, "MIGRATIONS", [renamed, *migrations.MIGRATIONS])
    assert fastml.load(GOLDEN / "1" / "KMeans.fastml").n_clusters == 4


def test_damaged_bytes_give_an_error_or_the_same_model(path, random):
    whole = (file := NEWEST / "RandomForestClassifier.fastml").read_bytes()
    _, ask, rows = MODELS["RandomForestClassifier"]
    expected, n_refused = ask(fastml.load(file), rows), 0
    for trial in range(400):
        at = int(random.integers(len(whole)))
        path.write_bytes(whole[:at] + (random.bytes(1) + whole[at + 1 :] if trial % 4 else b""))
        try:
            model = fastml.load(path)
        except ValueError:
            n_refused += 1
        else:
            assert_same(ask(model, rows), expected)
    assert n_refused > 350


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_trials", [10, pytest.param(300, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", MODELS)
def test_forged_files_never_crash(name, n_trials, path, random):
    _, ask, rows = MODELS[name]
    path.write_bytes((NEWEST / f"{name}.fastml").read_bytes())
    assert_survives_forging(path, lambda model: ask(model, rows), n_trials, random)


@pytest.mark.filterwarnings("ignore:Label")
def test_one_against_the_rest_with_a_constant_label(path):
    model = fastml.multiclass.OneVsRestClassifier(svm.SVC()).fit(X, X > [0, 9])
    assert_array_equal(again(model, path).predict(X), model.predict(X))
