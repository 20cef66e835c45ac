"""Writing model files, and looking into them."""

import contextlib
import io
import json
import zipfile

import numpy as np

import fastml
from tests.processes import in_fork


def again(model, path):
    fastml.save(model, path)
    return fastml.load(str(path))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, contents, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


@contextlib.contextmanager
def edit(path):
    """Give a file's manifest, and write it back under a right checksum."""
    contents = members(path)
    manifest = json.loads(contents["manifest.json"])
    yield manifest
    write(path, contents | {"manifest.json": json.dumps(manifest)})


def leaves(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from leaves(item)


def forged(contents, random):
    """Change one value of the manifest or of an array, under a right checksum."""
    name = random.choice([name for name in contents if name[0] in "mifu"])
    if name == "manifest.json":
        places = list(leaves(manifest := json.loads(contents[name])))
        owner, key = places[random.integers(len(places))]
        owner[key] = [0, 1, -1, 2, 5, 10**6, 0.5, None, "x", [], True, [[0]]][random.integers(12)]
        return {**contents, name: json.dumps(manifest)}
    if len(array := np.load(io.BytesIO(contents[name]))):
        odd = (
            [np.nan, np.inf, -1e300, 0, -1]
            if array.dtype.kind == "f"
            else [-2, -1, 0, 1, 3, 99, 2**30]
        )
        with np.errstate(over="ignore"):
            array[random.integers(len(array))] = random.choice(odd).astype(array.dtype)
    np.save(file := io.BytesIO(), array)
    return {**contents, name: file.getvalue()}


def assert_survives_forging(path, ask, n_trials, random):
    """Check that no forged copy of a file ends the process, when it is loaded and asked."""
    contents = members(path)
    ask(fastml.load(path))

    def trials():
        for _ in range(n_trials):
            write(path, forged(contents, random))
            with contextlib.suppress(ValueError):
                model = fastml.load(path)
                with contextlib.suppress(Exception):  # a model that is well formed may be absurd
                    ask(model)
        return "survived"

    assert in_fork(trials) == "survived"
