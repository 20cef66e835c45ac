"""The zip: a manifest, and a *pool* for each dtype, in which its arrays lie end to end."""

import errno
import json
import os
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fastml._saving.access import inherit_access

MANIFEST = "manifest.json"
DTYPE_KINDS = "biufUSmM"
# Pieces that stay in cache between reading them and summing their checksum.
PIECE_BYTES = 2**18


def pool_name(dtype: np.dtype[Any]) -> str:
    """Return the name of a dtype's pool, such as "f8"."""
    return dtype.str[1:]


def _write(file: IO[bytes], manifest: dict[str, Any], pools: dict[str, list[np.ndarray]]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(
            zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False, separators=(",", ":"))
        )
        for name, arrays in pools.items():
            dtype, size = np.dtype(f"<{name}"), sum(array.size for array in arrays)
            with archive.open(
                zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=size * dtype.itemsize > 2**30
            ) as member:
                npy.write_array_header_1_0(
                    member, {"descr": dtype.str, "fortran_order": False, "shape": (size,)}
                )
                for array in arrays:
                    member.write(np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data)


def write_archive(path: Path, manifest: dict[str, Any], pools: dict[str, list[np.ndarray]]) -> None:
    """Write beside the path, or its link's target, and take its place once all is on the disk."""
    target = Path(os.path.realpath(path))
    if is_there := os.path.lexists(target):
        if not target.is_file():
            raise ValueError(f"{path} exists, and is not a plain file.")
        if not os.access(target, os.W_OK):  # a rename would not ask
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    draft = target.with_name(f".fastml-{uuid.uuid4().hex}.tmp")
    mode = 0o600 if is_there else 0o666  # nobody else may open it before it has the old file's
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if is_there:
                inherit_access(draft, target)
            _write(file, manifest, pools)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _pool(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(entry) as member:
        npy.read_magic(member)
        (size,), _, dtype = npy.read_array_header_1_0(member)
        if (
            dtype.kind not in DTYPE_KINDS
            or not dtype.itemsize
            or size * dtype.itemsize != entry.file_size - member.tell()
        ):
            raise ValueError(
                f"{entry.filename} does not hold the {size:,} values of {dtype} that it claims"
            )
        pool = np.empty(size, dtype)
        for start in range(0, pool.nbytes, PIECE_BYTES):
            pool.view(np.uint8)[start : start + PIECE_BYTES].data[:] = member.read(PIECE_BYTES)
    return pool.astype(dtype.newbyteorder("="), copy=False)


def read_manifest(archive: zipfile.ZipFile, n_bytes: int) -> dict[str, Any]:
    """Return the manifest, if the members would take no more memory than the file's size."""
    entries = archive.infolist()
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
        raise ValueError("its members are compressed, which those of a model file never are")
    if (claimed := sum(entry.file_size for entry in entries)) > n_bytes:
        raise ValueError(f"it claims {claimed:,} bytes, which is more than it has")
    if MANIFEST not in archive.namelist():
        raise ValueError(f"it has no {MANIFEST}")
    return json.loads(archive.read(MANIFEST))


def read_pools(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    """Return the pools by name."""
    entries = (entry for entry in archive.infolist() if entry.filename != MANIFEST)
    return {entry.filename.removesuffix(".npy"): _pool(archive, entry) for entry in entries}
