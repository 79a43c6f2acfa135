"""Writing results so that a failure leaves nothing half-written, and no file of the user's is deleted."""

import errno
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

MANIFEST = ".iron-build"
"""Lists what the last build wrote to a directory, in the format of `sha256sum`."""


def write_all(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write files by name. None takes its place until all of them are on the disk."""
    for name in files:
        if (directory / name).is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(directory / name))
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(directory))
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=directory, prefix=".iron-") as staging:
            for name, data in files.items():
                Path(staging, name).write_bytes(data)
            for name in files:
                Path(staging, name).replace(directory / name)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory)) from None  # The staging directory is gone.


def replace_build(directory: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write a build, and remove what is left of the one before. Gives the names of the files removed.

    A file counts as the earlier build's only if its manifest lists it with the contents that it still has.
    """
    stale = [path for path in _earlier_build(directory) if path.name not in files]
    manifest = "".join(f"{_digest(data)}  {name}\n" for name, data in files.items())
    write_all(directory, {**files, MANIFEST: manifest.encode()})
    for path in stale:
        path.unlink()
    return [path.name for path in stale]


def _earlier_build(directory: Path) -> list[Path]:
    if not (directory / MANIFEST).is_file():
        return []
    lines = (directory / MANIFEST).read_text("utf-8-sig", "replace").splitlines()
    digests = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    listed = [path for path in sorted(directory.iterdir()) if path.name in digests and path.is_file()]
    return [path for path in listed if _digest(path.read_bytes()) == digests[path.name]]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
