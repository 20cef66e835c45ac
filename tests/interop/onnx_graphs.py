"""Running an exported graph as its documentation says, and comparing it with its model."""

import os

import narwhals.stable.v2 as nw
import numpy as np
import onnx
import pandas as pd
import pytest

import fastml

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.set_default_logger_severity(4)


class Exported:
    """A model's graph, in a session."""

    def __init__(self, model, X_sample):
        self.model = model
        self.proto = fastml.to_onnx(model, X_sample)
        onnx.checker.check_model(self.proto, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 3  # it then divides the trees, on any machine
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(self.proto.SerializeToString(), options)
        self.inputs = {each.name: each.type for each in self.session.get_inputs()}
        self.outputs = [each.name for each in self.session.get_outputs()]

    def feeds(self, X):
        if isinstance(X, np.ndarray):
            return {"X": X}
        frame = nw.from_native(X)
        feeds = {name: frame[name].to_numpy() for name in self.inputs}
        for name, values in feeds.items():
            if self.inputs[name] == "tensor(string)":
                feeds[name] = np.where(pd.isna(values), "", values)
        return feeds

    def run(self, X):
        return dict(zip(self.outputs, self.session.run(None, self.feeds(X)), strict=True))

    def expected(self, name, X):
        if name.startswith("predict_proba_"):
            return self.model.predict_proba(X)[int(name.rpartition("_")[2])]
        answer = getattr(self.model, name)(X)
        return answer.toarray() if hasattr(answer, "toarray") else np.asarray(answer)

    def assert_agrees(self, X, tolerance=1e-11):
        """The tolerance is relative to an output's greatest value."""
        for name, found in self.run(X).items():
            expected = self.expected(name, X)
            assert found.shape == expected.shape, name
            if found.dtype.kind == "f":
                expected = expected.astype(float)
                limit = tolerance * np.nanmax(np.abs(expected))
                np.testing.assert_allclose(found, expected, rtol=0, atol=limit, err_msg=name)
            else:
                assert found.tolist() == expected.tolist(), name


def assert_exports(model, X, tolerance=1e-11):
    """Export with two rows as the sample, so that the others are new to the graph."""
    exported = Exported(model, X[:2])
    exported.assert_agrees(X, tolerance)
    return exported


def each(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: type(model).__name__)


def numbers(n_classes=3, n_rows=200, seed=0):
    """Return four columns, text labels, and a positive target."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    signal = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(0, 0.5, n_rows)
    codes = signal.argsort().argsort() * n_classes // n_rows
    return X, np.array(list("abcdefgh"))[codes], np.exp(signal / 3)


def mixed_frame(n_rows=400, seed=0, n_towns=45):
    """Return a frame with text, categories, ids and missing values, and labels that need them."""
    random = np.random.default_rng(seed)
    town, size, code = (random.integers(n, size=n_rows) for n in (n_towns, 4, 5))
    age = random.normal(40, 10, n_rows)
    frame = pd.DataFrame(
        {
            "home town": np.array([f"tøwn {k}" for k in range(n_towns)])[town],
            "size": pd.Categorical(np.array(["S", "M", "None", "XL"])[size]),
            "id": pd.Categorical(2**60 + code),
            "age (years)": age,
            "visits": random.integers(9, size=n_rows),
            "is_member": random.random(n_rows) < 0.5,
        }
    )
    signal = town * 7 % 5 + 2 * (size == 2) + code % 2 + age / 10 + random.normal(size=n_rows)
    for name in ("home town", "size", "age (years)"):
        is_missing = random.random(n_rows) < 0.1
        frame.loc[is_missing, name] = np.nan
        signal += 2 * is_missing
    return frame, np.array(["low", "mid", "top"])[np.digitize(signal, [7, 9])], signal


def with_new_categories(frame):
    """Return other rows of `mixed_frame`, some with values that training did not have."""
    new = mixed_frame(seed=1, n_towns=55)[0]
    new["size"] = new["size"].cat.rename_categories({"XL": "XXL"})
    new["id"] = new["id"].cat.rename_categories({2**60 + 4: 2**60 + 9})
    return new[frame.columns]
