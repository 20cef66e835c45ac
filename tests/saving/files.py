"""Writing model files, and looking into them."""

import contextlib
import json
import zipfile

import fastml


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
