"""Vectorised statements, kept in memory and on disk. Like statements of different kernels share an entry."""

import io
import pickle
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from iron.codegen.disk import CacheEntry
from iron.codegen.vector.vectorise import vectorise
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import INT32
from iron.ir.kernel import Buffer, Role, Store, reads, variables
from iron.ir.program import Invocation, Unsupported, VectorUnit

_NOWHERE = Loc("", 0)
_UNUSED = Buffer(Role.TEMPORARY, (), INT32, _NOWHERE)
_NUMBERS = ("scalar", "dtype", "bfloat16", "int4", "uint4")


def vectorised(
    store: Store, buffers: Sequence[Buffer], target: VectorUnit, trips: Mapping[str, int], compact: bool
) -> Invocation:
    """As `vectorise`. All that cannot matter to it is left out of the key."""
    used, named = {ref.buffer for ref in (store.dest, *reads(store))}, variables(store)
    kept = tuple(replace(buffers[n], loc=_NOWHERE) if n in used else _UNUSED for n in range(max(used) + 1))
    counts = tuple((name, count) for name, count in trips.items() if name in named)
    outcome = _outcome(replace(store, loc=_NOWHERE), kept, target, counts, compact)
    if isinstance(outcome, str):
        raise Unsupported(outcome)
    return outcome


@lru_cache(maxsize=1024)
def _outcome(
    store: Store, buffers: tuple[Buffer, ...], target: VectorUnit, trips: tuple[tuple[str, int], ...], compact: bool
) -> Invocation | str:
    """The vector code, or the reason why there is none."""
    entry = CacheEntry("statements", (store, buffers, target, trips, compact))
    if data := entry.read():
        with suppress(pickle.UnpicklingError):
            return cast(Invocation | str, _NodeReader(io.BytesIO(data)).load())
    outcome: Invocation | str
    try:
        outcome = vectorise(store, buffers, target, dict(trips), compact)
    except Unsupported as refusal:
        outcome = str(refusal)
    entry.write(pickle.dumps(outcome))
    return outcome


class _NodeReader(pickle.Unpickler):
    """Makes nodes of the IR, numbers and their types, and nothing else, whoever wrote the entry."""

    def find_class(self, module: str, name: str) -> object:
        if module.partition(".")[0] in ("numpy", "ml_dtypes") and name in _NUMBERS:
            return super().find_class(module, name)
        found = super().find_class(module, name) if module.startswith("iron.ir.") else None
        if not (isinstance(found, type) and issubclass(found, Struct | tuple)):
            raise pickle.UnpicklingError(f"the cache holds {module}.{name}, which is no part of a program")
        return found
