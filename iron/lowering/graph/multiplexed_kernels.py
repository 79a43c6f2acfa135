"""A core's side of multiplexing: its program, with one FIFO in the place of several.

`multiplexing.py` chooses the FIFOs, and rewrites the graph and the host's transfers.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from msgspec.structs import replace

from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.dtypes import UINT32, DType, is_float
from iron.ir.graph import Fifo
from iron.ir.kernel import (
    Acquire,
    Apply,
    Buffer,
    Const,
    Expr,
    Kernel,
    Load,
    Loop,
    Ref,
    Release,
    Role,
    Stmt,
    Store,
    map_refs,
    map_statements,
    reinterpret,
)


class KernelMultiplexer:
    """Rewrites a kernel so that each member's object is a local buffer, copied from or to the multiplexed FIFO."""

    def __init__(self, kernel: Kernel, members: Mapping[int, Fifo], fifo: Fifo, ports: Mapping[int, int]) -> None:
        self.kernel, self.members, self.fifo, self.ports = kernel, members, fifo, ports
        (kept,) = members.keys() & ports.keys()
        self.port, self.produces = ports[kept], kernel.produces[kept]
        self.locals = {buffer.port: number for number, buffer in enumerate(kernel.buffers) if buffer.port in members}
        """The one buffer that stands for all objects of each member."""
        self.piece = len(kernel.buffers)
        """The buffer that stands for the multiplexed FIFO's object."""

    def rewritten(self) -> Kernel:
        kernel, buffers = self.kernel, []
        for buffer in kernel.buffers:
            if buffer.port in self.members:
                buffer = replace(buffer, port=None, role=Role.LOCAL)
            elif buffer.port is not None:
                buffer = replace(buffer, port=self.ports[buffer.port])
            buffers.append(buffer)
        buffers.append(Buffer(Role.OBJECT, self.fifo.shape, self.fifo.dtype, self.fifo.loc, self.port))

        def to_local(ref: Ref) -> Ref:
            return replace(ref, buffer=self.locals.get(kernel.buffers[ref.buffer].port, ref.buffer))

        body = map_statements(map_refs(kernel.body, to_local), self._statement)
        produces = tuple(kernel.produces[old] for old in self.ports)
        return replace(kernel, buffers=tuple(buffers), body=body, produces=produces)

    def _statement(self, stmt: Stmt) -> Stmt | None:
        if not isinstance(stmt, Acquire | Release):
            return stmt
        if stmt.port not in self.members:
            return replace(stmt, port=self.ports[stmt.port])
        if isinstance(stmt, Release if self.produces else Acquire):
            return self._copy(stmt.port, stmt.loc)
        return None

    def _copy(self, port: int, loc: Loc) -> Loop:
        """Exchange one object of a member. If the members differ in type, each word has several of its elements."""
        member, variable = self.members[port], f"piece{self.piece}"
        lanes = self.fifo.dtype.itemsize // member.dtype.itemsize
        start = Affine.of(variable) * (self.fifo.size * lanes)
        elements = [Ref(self.locals[port], start + lane, self.fifo.shape, (lanes,)) for lane in range(lanes)]
        piece = Ref.whole(self.piece, self.fifo.shape)
        if self.produces:
            copies = [Store(piece, _packed([Load(ref, member.dtype) for ref in elements], self.fifo.dtype), loc)]
        else:
            words = Load(piece, self.fifo.dtype)
            copies = [Store(ref, _unpacked(words, lane, member.dtype), loc) for lane, ref in enumerate(elements)]
        body: tuple[Stmt, ...] = (Acquire(self.port, 1, (self.piece,), loc), *copies, Release(self.port, 1, loc))
        return Loop(variable, Affine(member.nbytes // self.fifo.nbytes), body, loc)


def _lane_shift(lane: int, dtype: DType) -> Const:
    return Const(8 * dtype.itemsize * lane, UINT32)


def _unpacked(words: Expr, lane: int, dtype: DType) -> Expr:
    if words.dtype == dtype:
        return words
    if lane:
        words = Apply("right_shift", (words, _lane_shift(lane, dtype)), UINT32)
    return reinterpret(words, dtype)


def _packed(lanes: Sequence[Expr], dtype: DType) -> Expr:
    if lanes[0].dtype == dtype:
        return lanes[0]
    own, unsigned = lanes[0].dtype, np.dtype(f"u{lanes[0].dtype.itemsize}")
    parts = []
    for lane, bits in enumerate(lanes):
        if own != unsigned:
            bits = Apply("bitcast" if is_float(own) else "cast", (bits,), unsigned)
        if unsigned != UINT32:
            bits = Apply("cast", (bits,), UINT32)
        if lane:
            bits = Apply("left_shift", (bits, _lane_shift(lane, own)), UINT32)
        parts.append(bits)
    return reduce(lambda low, high: Apply("bitwise_or", (low, high), UINT32), parts)
