"""Getting each launch's parameters to the cores and to the addresses of transfers."""

from collections.abc import Iterator, Mapping, Sequence
from math import gcd

from msgspec.structs import replace

from iron.check.launch import shaping_parameters
from iron.device.tiles import SCRATCHPAD_SLOTS, WORD
from iron.ir.affine import PARAMETER, Affine
from iron.ir.control import ParameterPlan, ParameterSlot
from iron.ir.diagnostics import DesignError
from iron.ir.dtypes import UINT32, DType
from iron.ir.graph import SEQUENCE_NUMBER, Graph, ParameterDecl
from iron.ir.kernel import (
    Apply,
    Buffer,
    Const,
    Expr,
    Kernel,
    Let,
    Load,
    Ref,
    Role,
    reinterpret,
)
from iron.ir.sequence import HostTransfer, transfers_in, walk_host
from iron.ir.whole_numbers import rounded_up

WORDS_PER_UPDATE = 2
"""Firmware updates a 48-bit number in two words, and clears its two low bits."""
_LOST_BITS = 2
_KEPT_BITS = 32 - _LOST_BITS


def plan_parameters(graph: Graph, scratchpad: bool) -> ParameterPlan:
    """The slots that carry the parameters: those that cores read, and those that move addresses."""
    if scratchpad:
        _refuse_gathers(graph)
    read = {p.name.removeprefix(PARAMETER) for core in graph.cores.values() for p in core.kernel.parameters}
    steps = _address_steps(graph)
    granules = {name: WORD // gcd(WORD, *moves) for name, moves in steps.items()}
    slots: list[ParameterSlot] = []
    for name, decl in graph.parameters.items():
        if name in read and name != SEQUENCE_NUMBER:
            slots += _core_slots(decl, scratchpad)
        if name in steps:
            slots += _address_slots(decl, steps[name], granules[name], name in read)
    if scratchpad and len(slots) > SCRATCHPAD_SLOTS:
        extra, counts = slots[SCRATCHPAD_SLOTS].parameter, [slot.parameter for slot in slots[:SCRATCHPAD_SLOTS]]
        raise DesignError(
            f"parameter {extra.name!r} needs scratchpad slot {SCRATCHPAD_SLOTS + 1} of {SCRATCHPAD_SLOTS}",
            extra.loc,
            [(decl.loc, f"{decl.name!r} takes {counts.count(decl)}") for decl in dict.fromkeys(counts)],
            f"a 32-bit value takes two slots unless its bounds lie in 0..2**{_KEPT_BITS} - 1; "
            "narrow some, send them in a tensor, or compile with flow='xclbin'",
        )
    return ParameterPlan(tuple(slots), scratchpad, {name: n for name, n in granules.items() if n > 1})


def _refuse_gathers(graph: Graph) -> None:
    for stmt in (stmt for sequence in graph.sequences for stmt in walk_host(sequence.body)):
        if isinstance(stmt, HostTransfer) and stmt.lookups:
            raise DesignError(
                f"indexing by tensor {graph.tensors[stmt.lookups[0].tensor].name!r} patches the control code, "
                "which the ELF flow does not allow",
                stmt.loc,
                hint="leave flow= out, or compile with flow='xclbin'",
            )


def _address_steps(graph: Graph) -> dict[str, set[int]]:
    """The bytes by which each parameter moves transfers, leaving out those that the control code is made for."""
    steps: dict[str, set[int]] = {}
    for sequence in graph.sequences:
        shaping = shaping_parameters(graph, sequence)
        for stmt in transfers_in(sequence.body):
            for term, step in stmt.offset.terms:
                if isinstance(term, str) and term.startswith(PARAMETER) and term not in shaping:
                    itemsize = graph.tensors[stmt.tensor].dtype.itemsize
                    steps.setdefault(term.removeprefix(PARAMETER), set()).add(step * itemsize)
    return steps


def _core_slots(decl: ParameterDecl, scratchpad: bool) -> list[ParameterSlot]:
    if not scratchpad:
        return [ParameterSlot(decl.name, decl, "core")]
    if decl.dtype.itemsize < WORD or (decl.bounds and decl.bounds[0] >= 0 and decl.bounds[1] < 1 << _KEPT_BITS):
        return [ParameterSlot(decl.name, decl, "core", bits=_KEPT_BITS, up=_LOST_BITS)]
    return [
        ParameterSlot(f"{decl.name}.{half}", decl, "core", low, 16, _LOST_BITS) for half, low in (("lo", 0), ("hi", 16))
    ]


def _address_slots(decl: ParameterDecl, steps: set[int], granule: int, also_read: bool) -> Iterator[ParameterSlot]:
    """Firmware is only known to add, so each slot counts from the bound that gives the lowest address."""
    assert decl.bounds
    low, high = rounded_up(decl.bounds[0], granule), decl.bounds[1] // granule * granule
    if max(steps) > 0:
        yield ParameterSlot(f"{decl.name}.offset" if also_read or low else decl.name, decl, "addr", origin=low)
    if min(steps) < 0:
        yield ParameterSlot(f"{decl.name}.back", decl, "addr", origin=high, sign=-1)


def read_parameters(kernel: Kernel, plan: ParameterPlan, declarations: Mapping[str, ParameterDecl]) -> Kernel:
    """Begin the body by loading its parameters, each from one buffer, so that the next launch cannot race it."""
    buffers, loads = list(kernel.buffers), []
    for scalar in kernel.parameters:
        decl = declarations[scalar.name.removeprefix(PARAMETER)]
        slots = [slot for slot in plan.slots if slot.parameter is decl and slot.use == "core"]
        value = _assemble(len(buffers), slots or [ParameterSlot(decl.name, decl, "core")], decl.dtype)
        shape = (WORDS_PER_UPDATE * max(1, len(slots)),)
        buffers.append(Buffer(Role.PARAMETER, shape, UINT32, decl.loc, parameter=decl.name))
        loads.append(Let(scalar.name, value, decl.loc))
    return replace(kernel, buffers=tuple(buffers), body=(*loads, *kernel.body)) if loads else kernel


def _assemble(buffer: int, slots: Sequence[ParameterSlot], dtype: DType) -> Expr:
    parts = []
    for i, slot in enumerate(slots):
        part: Expr = Load(Ref(buffer, Affine(i * WORDS_PER_UPDATE), (), ()), UINT32)
        for op, bits in (("right_shift", slot.up), ("left_shift", slot.low)):
            part = Apply(op, (part, Const(bits, UINT32)), UINT32) if bits else part
        parts.append(part)
    return reinterpret(Apply("bitwise_or", tuple(parts), UINT32) if len(parts) > 1 else parts[0], dtype)
