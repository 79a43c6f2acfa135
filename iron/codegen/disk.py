"""Keeping compiled code on disk, under a digest of all that went into it, so that an entry is never stale.

The cache only saves time: an entry that cannot be read is made again, and one that cannot be written is done without.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from iron.ir.cache import cache_directory
from iron.ir.dtypes import DType

FOLDER_BYTES = 256 << 10
"""Entries of each kind are spread over 256 folders by their digests. Each keeps the most recently used, up to this."""
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def compiler_digest() -> bytes:
    """Of every file whose text can change a core's code, so that any change to them gives new entries."""
    return _digest_of_all(os.path.join(_PACKAGE, folder) for folder in ("codegen", "device", "ir"))


def _digest_of_all(paths: Iterable[str]) -> bytes:
    return hashlib.sha256(b"".join(map(_digest_of, sorted(paths)))).digest()


def _digest_of(path: str) -> bytes:
    if path.endswith(".py"):
        with open(path, "rb", buffering=0) as file:
            return hashlib.sha256(file.read()).digest()
    return _digest_of_all(entry.path for entry in os.scandir(path) if _holds_source(entry))


def _holds_source(entry: os.DirEntry[str]) -> bool:
    name, suffix = os.path.splitext(entry.name)
    return name.isidentifier() and (suffix == ".py" or (entry.is_dir() and name != "__pycache__"))


@cache
def _plain(value: DType | np.integer) -> str | int:
    return value.name if isinstance(value, np.dtype) else int(value)


class CacheEntry:
    """The place for what this version of the compiler makes of some inputs."""

    def __init__(self, kind: str, inputs: object) -> None:
        digest = hashlib.sha256(compiler_digest() + msgspec.json.encode(inputs, enc_hook=_plain)).hexdigest()
        self.path = cache_directory() / kind / digest[:2] / digest

    def read(self) -> bytes | None:
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != self._checksum(data):
            return None
        with suppress(OSError):
            os.utime(self.path)
        return data

    def write(self, data: bytes) -> None:
        """An entry appears whole or not at all, so builds may be interrupted or run side by side."""
        import tempfile

        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.path.parent, delete=False) as file:
                file.write(self._checksum(data) + data)
            os.replace(file.name, self.path)
            _prune(self.path.parent)

    def _checksum(self, data: bytes) -> bytes:
        return hashlib.sha256(self.path.name.encode() + data).digest()


def _prune(folder: Path) -> None:
    files = sorted(os.scandir(folder), key=lambda file: file.stat().st_mtime_ns, reverse=True)
    total = 0
    for file in files:
        if total > FOLDER_BYTES:
            os.unlink(file)
        total += file.stat().st_size
