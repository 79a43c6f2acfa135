"""The host's part of a design, as the user wrote it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.kernel import Require


class Lookup(Struct, frozen=True):
    """Elements of an input tensor that choose along one axis of a transfer's tensor, as `ids` does in `table[ids]`."""

    tensor: int
    offset: Affine
    strides: tuple[int, ...]
    """Which element applies to each element of the transfer: these go with the transfer's sizes."""
    length: int
    step: int
    """The size and the stride of the axis that is indexed."""


class IndexElement(str):
    """The variable for one element of an index tensor. The host reads it at launch, and patches it into addresses."""

    tensor: int
    position: int
    """In row-major order."""
    length: int
    """Its value must be less than this, and not negative."""

    def __new__(cls, tensor: int, position: int, length: int) -> IndexElement:
        element = super().__new__(cls, f"tensor {tensor}[{position}] < {length}")
        element.tensor, element.position, element.length = tensor, position, length
        return element


class HostTransfer(Struct, frozen=True):
    """Fills a placeholder, the host end of a FIFO, with a view of a tensor. Counts elements."""

    id: int
    placeholder: int
    tensor: int
    offset: Affine
    sizes: tuple[Affine, ...]
    strides: tuple[Affine, ...]
    loc: Loc
    lookups: tuple[Lookup, ...] = ()

    @property
    def tensors(self) -> set[int]:
        """The one that it moves, and those that index it."""
        return {self.tensor, *(lookup.tensor for lookup in self.lookups)}


class Wait(Struct, frozen=True):
    """Everything after this starts once the latest run of a transfer has finished."""

    transfer: int
    loc: Loc


class SendParameters(Struct, frozen=True):
    """Where the launch's parameters are handed to the cores."""

    loc: Loc


class HostLoop(Struct, frozen=True):
    """A loop of transfers. `variable` counts from 0."""

    variable: str
    trips: Affine
    body: tuple[HostStmt, ...]
    loc: Loc


HostStmt = HostTransfer | Wait | SendParameters | Require | HostLoop


class RuntimeSequence(Struct, frozen=True):
    """What the host does in one launch."""

    name: str
    body: tuple[HostStmt, ...]
    loc: Loc
    number: int = 0
    """What cores that ask which sequence was launched are told."""


def walk_host(body: Iterable[HostStmt]) -> Iterator[HostStmt]:
    """Every statement, in source order."""
    for stmt in body:
        yield stmt
        if isinstance(stmt, HostLoop):
            yield from walk_host(stmt.body)


def map_host(body: Iterable[HostStmt], change: Callable[[HostStmt], HostStmt | None]) -> tuple[HostStmt, ...]:
    """The same loops, with every other statement replaced. With None it is left out."""
    kept: list[HostStmt] = []
    for stmt in body:
        if isinstance(stmt, HostLoop):
            kept.append(replace(stmt, body=map_host(stmt.body, change)))
        elif (changed := change(stmt)) is not None:
            kept.append(changed)
    return tuple(kept)


def transfers_in(body: Iterable[HostStmt]) -> list[HostTransfer]:
    """Every transfer, in source order."""
    return [stmt for stmt in walk_host(body) if isinstance(stmt, HostTransfer)]
