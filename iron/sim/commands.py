"""The command processor: what each operation of control code does to the array's registers.

The simulator and the timing model both run control code through this one interpreter, and differ only in what
they do when it waits.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, assert_never

from iron.device.tiles import DDR_WINDOW, SCRATCHPAD_SLOTS, TRANSLATED_ARGUMENTS, WORD, Channel, Coord, Direction
from iron.formats import txn
from iron.ir.diagnostics import LaunchError, SimulationError
from iron.sim.address_space import AddressSpace
from iron.sim.host_memory import HostMemory

_ADDRESS_BITS = 48
_WITHOUT_EFFECT = ("noop", "preempt", "record_timer")


class Waiter(Protocol):
    """Lets the array get on while the command processor waits."""

    def wait_until(self, done: Callable[[], object], what: str) -> None: ...

    def take_token(self, channel: Channel) -> None:
        """Wait for a task-completion token from a channel, and use it up."""


class CommandProcessor:
    """Runs the operations of one launch, or of one configuration."""

    def __init__(self, array: AddressSpace, waiter: Waiter, arguments: int = 0, scratchpad: Sequence[int] = ()) -> None:
        """`arguments` is how many host buffers the launch has. `scratchpad` is the table that the host has filled."""
        self._array, self._waiter, self._arguments, self._scratchpad = array, waiter, arguments, scratchpad
        self._table: list[int] = []
        self._full_elf = False

    def execute(self, op: txn.Op) -> None:
        array = self._array
        match op:
            case txn.Write():
                array.write(op.address, (op.value,))
            case txn.BlockWrite():
                array.write(op.address, op.data)
            case txn.AddressPatch():
                self._patch(op)
            case txn.Sync():
                for col in range(op.col, op.col + op.columns):
                    for row in range(op.row, op.row + op.rows):
                        self._waiter.take_token(Channel(Coord(col, row), Direction(bool(op.direction)), op.channel))
            case txn.MaskWrite(address, value, mask):
                array.write(address, (array.peek(address) & ~mask | value & mask,))
            case txn.MaskPoll(address, value, mask):
                what = f"register {address:#x} to be {value:#x}"
                self._waiter.wait_until(lambda: array.peek(address) & mask == value, what)
            case txn.LoadPdi():
                self._full_elf = True
            case txn.CreateScratchpad(size):
                self._table = [*self._scratchpad, *[0] * SCRATCHPAD_SLOTS][: min(size // WORD, SCRATCHPAD_SLOTS)]
            case txn.UpdateFromScratchpad():
                self._update(op)
            case txn.Other(name):
                if name not in _WITHOUT_EFFECT:
                    raise SimulationError(f"the {name} operation is not simulated")
            case _:
                assert_never(op)

    def _patch(self, op: txn.AddressPatch) -> None:
        if op.argument >= self._arguments:
            raise LaunchError(f"the control code uses argument {op.argument}, but got {self._arguments} buffers")
        address = HostMemory.address_of(op.argument) + op.offset
        if self._full_elf or op.argument < TRANSLATED_ARGUMENTS:
            address += DDR_WINDOW
        self._set_address(op.address, address)

    def _update(self, op: txn.UpdateFromScratchpad) -> None:
        if op.slot >= len(self._table) or op.function > max(txn.Update):
            raise SimulationError(
                f"an update uses function {op.function} on slot {op.slot} of a scratchpad of {len(self._table)}"
            )
        value = self._table[op.slot]
        match txn.Update(op.function):
            case txn.Update.MULTIPLY:
                change = value * op.operand
            case txn.Update.ADD:
                change = value + op.operand
            case txn.Update.SUBTRACT:
                change = value - op.operand
        low, high = self._array.peek(op.address) & ~3, self._array.peek(op.address + WORD)
        self._set_address(op.address, (high << 32 | low) + change)

    def _set_address(self, register: int, value: int) -> None:
        """Firmware writes 48 bits over two words, and clears the lowest two."""
        high, low = divmod(value % (1 << _ADDRESS_BITS), 1 << 32)
        self._array.write(register, (low & ~3, self._array.peek(register + WORD) & 0xFFFF_0000 | high))
