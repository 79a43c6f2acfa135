"""The cycles of a call to a C++ kernel that is linked into a core, counted by running it on the instruction simulator.

It runs at the core's real addresses, so its bank conflicts count. Its arguments hold zeros.
"""

from collections.abc import Sequence

import numpy as np

from iron.codegen.cores import CompiledCore
from iron.codegen.machine.core import MAIN
from iron.codegen.machine.selection.convention import Kind, argument_places
from iron.device.isa import instruction_set
from iron.device.tiles import CORE, CORE_DATA_BASE, CORE_NEIGHBOURS, WORD, core_address
from iron.emit.machine_code import symbol_values
from iron.ir.dtypes import Array
from iron.ir.kernel import Call, Operand
from iron.ir.physical import CoreImage
from iron.sim.vliw.core import CALLER, VliwCore
from iron.sim.vliw.errors import Fault

_MOST_CYCLES = 100_000_000


def cycles_of_call(compiled: CompiledCore, image: CoreImage, call: Call, scalars: Sequence[np.generic]) -> int | None:
    """`scalars` are the arguments that are no pointers. None if the kernel faults, or does not return."""
    code = compiled.code
    isa = instruction_set(code.routines[MAIN].architecture)
    core, memory = VliwCore(isa, code.link(symbol_values(image)), strict=False), _memory(image)
    for number, window in enumerate(memory.reshape(-1, CORE.memory)):
        core.attach(CORE_DATA_BASE + number * CORE.memory, window)
    stack_pointer = core_address(image.tile, image.tile, code.routines[MAIN].frame)
    kinds, words = _arguments(image, call, scalars)
    for place, word in zip(argument_places(isa.convention, kinds, (), "outgoing"), words, strict=True):
        if isinstance(place, str):
            core[place] = word
        else:
            memory.view(np.uint32)[(stack_pointer - CORE_DATA_BASE) // WORD - 1 - place.position] = word % (1 << 32)
    core["sp"], core["lr"] = stack_pointer, CALLER
    core.start_at(code.entry_of(call.function.name))
    try:
        core.finish(_MOST_CYCLES)
    except Fault:
        return None
    return core.cycles


def _memory(image: CoreImage) -> Array:
    """All that the core reaches, with its own tables."""
    memory = np.zeros(len(CORE_NEIGHBOURS) * CORE.memory, np.uint8)
    for storage in image.storage.values():
        if storage.init:
            start = core_address(image.tile, storage.tile, storage.address) - CORE_DATA_BASE
            memory[start : start + len(storage.init)] = np.frombuffer(storage.init, np.uint8)
    return memory


def _arguments(image: CoreImage, call: Call, scalars: Sequence[np.generic]) -> tuple[list[Kind], list[int]]:
    kinds: list[Kind] = []
    words: list[int] = []
    values = iter(scalars)
    for argument in call.args:
        if isinstance(argument, Operand):
            number = argument.ref.buffer
            port = image.kernel.buffers[number].port
            storage = image.storage[number] if port is None else image.ports[port].slots[0]
            kinds.append("pointer")
            words.append(core_address(image.tile, storage.tile, storage.address))
            continue
        value = next(values)
        bits = int.from_bytes(value.tobytes(), "little", signed=value.dtype.kind == "i")
        kinds.append("two words" if value.itemsize > WORD else "word")
        words += [bits, bits >> 32] if value.itemsize > WORD else [bits]
    return kinds, words
