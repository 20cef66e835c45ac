"""Model files. `docs/saving.md` describes their format."""

import os
from pathlib import Path
from typing import Any

import fastml
from fastml._saving.archive import read_archive, write_archive
from fastml._saving.migrations import VERSION, migrated
from fastml._saving.reading import Reader
from fastml._saving.writing import Writer


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that holds no code, and that every later release can open.

    If it fails, a file that was there is left whole.

    Parameters
    ----------
    model : estimator
        Any of fastml's, fitted or not, or a `Pipeline` of them and scikit-learn's scalers. A part
        that cannot be stored, such as a function, raises a `TypeError` that names it.
    path : str or path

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
    writer = Writer()
    manifest = {"format": "fastml", "version": VERSION, "written_by": fastml.__version__}
    write_archive(Path(path), {**manifest, "model": writer.write(model, "model")}, writer.pools)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. A file that is damaged, or too new, raises `ValueError`.

    Parameters
    ----------
    path : str or path

    Examples
    --------
    >>> import fastml
    >>> fastml.load(fastml.__file__)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: ... is not a fastml model file, or is damaged: File is not a zip file
    """
    with open(path, "rb") as file:
        try:
            manifest, pools = read_archive(file)
            is_newer = manifest["version"] > VERSION
            if not is_newer:
                return Reader(pools).whole(migrated(manifest, pools)["model"])
        except ImportError:
            raise
        except Exception as error:  # any step may be the first to meet the damage
            cause = (
                error
                if isinstance(error, ValueError) or "Zip" in type(error).__name__
                else repr(error)
            )
            raise ValueError(
                f"{path} is not a fastml model file, or is damaged: {cause}"
            ) from error
    raise ValueError(
        f"{path} has format {manifest['version']}, which is newer than format {VERSION} of "
        f"fastml {fastml.__version__}. Upgrade fastml to read it."
    )
