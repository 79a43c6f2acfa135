"""Collects what an instruction does into LLVM functions, one for each moment at which it does something.

A value belongs to the stage that makes it, and an operation goes into the latest stage of its operands. Where a later
stage uses a value, it passes through the instruction's latch, as it would in the hardware's pipeline. So a meaning is
written as plain data flow, and its timing follows from when its operands are read and its results are written.
"""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import NamedTuple

from iron.ir.whole_numbers import rounded_up
from iron.sim.vliw.native.state import LATCH_BYTES, LATCH_SLOTS, PIPELINE_DEPTH, CoreState, MicroOperation, Stop


class Phase(IntEnum):
    """The order of events within a cycle. A write on a bypass comes before the reads on that bypass, and no others."""

    READ = 0
    MOVE_BYPASS_WRITE = 1
    MOVE_BYPASS_READ = 2
    MULTIPLIER_BYPASS_WRITE = 3
    MULTIPLIER_BYPASS_READ = 4
    LOAD = 5
    LOADED = 6
    REQUEST = 7
    REPLY = 8
    WRITE = 9


class Moment(NamedTuple):
    """When a part of an instruction takes effect."""

    cycle: int
    """Cycle 1 is the cycle of issue."""
    phase: Phase


ISSUE = Moment(1, Phase.READ)
_UNLIKELY = '!{!"branch_weights", i32 1, i32 2000}'


class StagedValue:
    """An LLVM value, and the stage that makes it. A constant can be used in any stage."""

    def __init__(self, stage: Stage, type: str, text: str, nbytes: int) -> None:
        self.stage, self.type, self.text, self.nbytes = stage, type, text, nbytes

    @property
    def is_constant(self) -> bool:
        return not self.text.startswith("%")


class Stage:
    """The body of one micro-operation. `%state` is the core's state, and `%self` the micro-operation."""

    def __init__(self, module: Module, moment: Moment) -> None:
        self.module, self.moment = module, moment
        self.has_effect = False
        self.successor = "%next"
        """The micro-operation that runs after this one."""
        self._head = [f"%next = getelementptr i8, ptr %self, i64 {ctypes.sizeof(MicroOperation)}"]
        self._lines: list[str] = []
        self._latch: str | None = None
        self._received: dict[StagedValue, str] = {}

    def compute(self, expression: str) -> str:
        """The name of the expression's value."""
        name = f"%v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def do(self, statement: str) -> None:
        self.has_effect = True
        self._lines.append(statement)

    def scratch(self, type: str) -> str:
        """The address of room for one value."""
        name = f"%scratch{len(self._head)}"
        self._head.append(f"{name} = alloca {type}, align 16")
        return name

    def offset(self, pointer: str, nbytes: int | str) -> str:
        return self.compute(f"getelementptr i8, ptr {pointer}, i64 {nbytes}")

    def state_field(self, name: str) -> str:
        """The address of a field of `CoreState`."""
        return self.offset("%state", getattr(CoreState, name).offset)

    def own_field(self, name: str) -> str:
        """The value of a field of `MicroOperation`."""
        return self.compute(f"load i64, ptr {self.offset('%self', getattr(MicroOperation, name).offset)}")

    def issue_cycle(self) -> str:
        """The number of bundles that the core had issued before this instruction's."""
        now = self.compute(f"load i64, ptr {self.state_field('now')}")
        return self.compute(f"add i64 {now}, {self.own_field('issue')}")

    def latch(self, offset: int) -> str:
        """An address in the latch of this instruction, which is chosen by its slot and the cycle of its issue."""
        if self._latch is None:
            row = self.compute(f"and i64 {self.issue_cycle()}, {PIPELINE_DEPTH - 1}")
            start = self.compute(f"mul i64 {row}, {LATCH_SLOTS * LATCH_BYTES}")
            self._latch = self.offset(self.state_field("latches"), start)
        return self.offset(self._latch, self.module.slot * LATCH_BYTES + offset)

    def use(self, value: StagedValue) -> str:
        """A value of this stage or an earlier one, with its type, as an operand."""
        if value.is_constant or value.stage is self:
            return f"{value.type} {value.text}"
        assert value.stage.moment < self.moment, "a value is needed before it is made"
        if value not in self._received:
            address = self.latch(self.module.latched(value))
            self._received[value] = self.compute(f"load {value.type}, ptr {address}, align 1")
        return f"{value.type} {self._received[value]}"

    def stop_if(self, condition: str, stop: Stop, *mail: StagedValue, resume: str = "%next") -> None:
        """Hand control to Python, with some values one after another in the mailbox."""
        operands = [self.use(value) for value in mail]
        label = f"stop{len(self._lines)}"
        self.do(f"br i1 {condition}, label %{label}, label %past_{label}, !prof {_UNLIKELY}")
        self.do(f"{label}:")
        offset = 0
        for value, operand in zip(mail, operands, strict=True):
            self.do(f"store {operand}, ptr {self.offset(self.state_field('mailbox'), offset)}, align 1")
            offset += value.nbytes
        self.do(f"store i64 {stop.value}, ptr {self.state_field('stop')}")
        self.do(f"store ptr %self, ptr {self.state_field('stopped_at')}")
        self.do(f"store ptr {resume}, ptr {self.state_field('cursor')}")
        self.do("ret ptr null")
        self.do(f"past_{label}:")

    def text(self) -> str:
        """The LLVM definition of `@function`."""
        body = "\n".join([*self._head, *self._lines, f"ret ptr {self.successor}"])
        return f"define ptr @function(ptr %state, ptr %self) nounwind {{\n{body}\n}}\n"


class Module:
    """The stages of one instruction, and the layout of its latch."""

    def __init__(self, slot: int = 0) -> None:
        self.slot = slot
        self._stages: dict[Moment, Stage] = {}
        self._latched: dict[StagedValue, int] = {}
        self._latch_end = 0

    def at(self, moment: Moment) -> Stage:
        assert moment.cycle < PIPELINE_DEPTH
        if moment not in self._stages:
            self._stages[moment] = Stage(self, moment)
        return self._stages[moment]

    def reserve(self, nbytes: int) -> int:
        """The offset of some room in the latch."""
        alignment = 32 if nbytes >= 32 else 8
        offset = rounded_up(self._latch_end, alignment)
        self._latch_end = offset + nbytes
        assert self._latch_end <= LATCH_BYTES
        return offset

    def latched(self, value: StagedValue) -> int:
        """Where a value lies in the latch. The first call has its stage put it there."""
        if value not in self._latched:
            offset = self._latched[value] = self.reserve(value.nbytes)
            value.stage.do(f"store {value.type} {value.text}, ptr {value.stage.latch(offset)}, align 1")
        return self._latched[value]

    def stages(self) -> list[Stage]:
        """Those that do something, in order."""
        return [stage for _, stage in sorted(self._stages.items()) if stage.has_effect]
