"""Model files. `docs/saving.md` describes their format."""

import os
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

import fastml
from fastml._saving.archive import read_manifest, read_pools, write_archive
from fastml._saving.migrations import VERSION, migrated, version_of
from fastml._saving.reading import Reader
from fastml._saving.writing import Writer


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that holds no code, and that every later release can open.

    If it fails, a file that was there is left whole.

    Parameters
    ----------
    model : estimator
        Any of fastml's, fitted or not, or a pipeline, search or calibrated model that is made of
        them and of scikit-learn's common classes. A part that cannot be stored, such as a function
        of your own, raises a `TypeError` that names it and says what would work.
    path : str or path
        The file to write, by convention with the suffix ".fastml".

    Examples
    --------
    >>> import tempfile
    >>> import fastml
    >>> model = fastml.naive_bayes.GaussianNB().fit([[0], [1], [8], [9]], list("aabb"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastml.save(model, f"{folder}/bayes.fastml")
    ...     fastml.load(f"{folder}/bayes.fastml").predict([[7]]).tolist()
    ['b']
    """
    if not hasattr(model, "get_params"):
        raise TypeError(f"save takes an estimator and then a path, not a {type(model).__name__}.")
    destination, writer = Path(os.fsdecode(path)), Writer()
    manifest = {
        "format": "fastml",
        "version": VERSION,
        "written_by": fastml.__version__,
        "scikit_learn": metadata.version("scikit-learn"),
        "model": writer.write(model, "model"),
    }
    write_archive(destination, manifest, writer.pools)


def _refusal(path: str, error: Exception, releases: dict[str, Any]) -> ValueError:
    is_clear = isinstance(error, ValueError | zipfile.BadZipFile)
    cause = error if is_clear else repr(error)
    message = f"{path} is not a fastml model file, or is damaged: {cause}"
    written_by, written_with = releases.get("written_by"), releases.get("scikit_learn")
    if written_by not in (None, fastml.__version__):  # a new class or parameter is no new format
        message += (
            f"\nfastml {written_by} wrote it, and this is {fastml.__version__}. "
            "If that release is later, upgrade fastml."
        )
    if written_with not in (None, installed := metadata.version("scikit-learn")):
        message += (
            f"\nIt was written with scikit-learn {written_with}, and this is {installed}. If the "
            "cause is in a class of theirs, upgrade fastml, or install that release."
        )
    return ValueError(message)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. A file that is damaged, or too new, raises `ValueError`.

    Parameters
    ----------
    path : str or path
        The file to read.

    Returns
    -------
    estimator
        The model. Each part has the class that it had when it was saved.

    Examples
    --------
    >>> import fastml
    >>> fastml.load(fastml.__file__)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: ... is not a fastml model file, or is damaged: File is not a zip file
    """
    path = os.fsdecode(path)
    releases: dict[str, Any] = {}
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = read_manifest(archive, os.fstat(file.fileno()).st_size)
            version, releases = version_of(manifest), manifest
            if version <= VERSION:
                pools = read_pools(archive)
                model = migrated(manifest, pools)["model"]
                return Reader(pools).whole(model)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # any step may be the first to meet the damage
            raise _refusal(path, error, releases) from error
    raise ValueError(
        f"{path} has format {version}, which is newer than format {VERSION} of "
        f"fastml {fastml.__version__}. Upgrade fastml to read it."
    )
