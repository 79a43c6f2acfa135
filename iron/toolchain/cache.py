"""Results of AMD's tools, kept under a digest of all that went into them."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from iron.ir.cache import cache_directory
from iron.toolchain.tools import ToolError


def cached(
    inputs: Mapping[str, bytes], settings: object, outputs: Sequence[str], make: Callable[[Path], object]
) -> dict[str, Path]:
    """The files that `make` writes in a directory that holds the inputs. `settings` is all else that it depends on.

    Each file enters the cache whole or not at all, so builds may be interrupted or run side by side.
    """
    contents = {name: hashlib.sha256(data).digest() for name, data in sorted(inputs.items())}
    entry = cache_directory() / hashlib.sha256(repr((contents, settings, outputs)).encode()).hexdigest()
    results = {name: entry / name for name in outputs}
    if all(path.is_file() for path in results.values()):
        return results
    # Not inside the cache: aiecc writes this path into linker scripts and bootgen's input, where a space breaks it.
    with tempfile.TemporaryDirectory(prefix="iron-", ignore_cleanup_errors=True) as scratch:
        for name, data in inputs.items():
            Path(scratch, name).write_bytes(data)
        make(Path(scratch))
        if absent := [name for name in outputs if not Path(scratch, name).is_file()]:
            raise ToolError(f"the tools reported success, but wrote no {absent[0]}", hint="`iron doctor` checks them")
        try:
            _store(entry, {name: Path(scratch, name).read_bytes() for name in outputs})
        except OSError as error:
            message = f"the cache in {entry.parent} cannot be written: {error.strerror}"
            raise ToolError(message, hint="set IRON_CACHE to another directory") from None
    return results


def _store(entry: Path, files: Mapping[str, bytes]) -> None:
    entry.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry) as staging:
        for name, data in files.items():
            with Path(staging, name).open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            Path(staging, name).replace(entry / name)
