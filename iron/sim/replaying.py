"""`replay`: one launch of any compiler's binaries on a fresh array."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from iron.device.registers import BD, QUEUE, register_address, split_address
from iron.device.tiles import SHIM, TRANSLATED_ARGUMENTS, WORD, Coord, Generation
from iron.emit.core_listing import likely_architecture
from iron.formats import elf_file, image, txn
from iron.formats.image import GENERATIONS, Image
from iron.ir.arguments import ALIGNMENT
from iron.ir.diagnostics import LaunchError, listed
from iron.ir.dtypes import Array
from iron.ir.whole_numbers import rounded_up
from iron.sim.host_memory import HostMemory
from iron.sim.image_machine import MOST_CYCLES, ImageMachine
from iron.sim.machine import decode_stream

_RECEIPTS_BYTES = 256
"""More than a word for each core of any device."""
_HEXADECIMAL_WORDS = re.compile(rb"(\xef\xbb\xbf)?\s*([0-9a-fA-F]{8}\s+)*[0-9a-fA-F]{8}\s*")


class Replay(NamedTuple):
    """What a launch took."""

    cycles: dict[Coord, int]
    """For each core's tile as (column, row), the cycles that it ran. Waits on locks are left out."""


def replay(
    image: bytes,
    control_code: bytes | None,
    buffers: Sequence[Array],
    *,
    seed: int | None = None,
    scratchpad: Sequence[int] = (),
    most_cycles: int | None = MOST_CYCLES,
) -> Replay:
    """Load an image on a fresh array, and launch control code with the buffers, which are changed in place.

    `image` is a TXN configuration, a PDI, an xclbin or a full ELF. `control_code` is a TXN stream or an instruction
    ELF, or None for the code that a full ELF holds. A seed runs cores and channels in a random order. `scratchpad` is
    the words of the host's table of parameters. All cores together may run for `most_cycles`, and the host's
    channels may move as many words.

    The room for receipts, which iron adds to the arguments of some designs, may be left out.
    """
    if not all(isinstance(buffer, np.ndarray) for buffer in buffers):
        raise LaunchError("buffers must be a list of NumPy arrays, in the order of the kernel's arguments")
    loaded = _read(image, "configuration")
    if not loaded.configurations:
        raise LaunchError("the image is an instruction ELF, which configures nothing", hint="give the xclbin or PDI")
    code = _stream_of(control_code) if control_code else _own_code(loaded)
    stream = decode_stream(code, "control code")
    generation = loaded.generation or GENERATIONS.get(stream.generation)
    if generation is None:
        raise LaunchError(f"the control code is for device generation {stream.generation}, not for npu1 or npu2")
    _require_same_device(loaded, generation, stream)
    if loaded.kind != "TXN":
        loaded = loaded._replace(columns=max(loaded.columns, stream.columns))
    usable = _with_receipts([np.require(buffer, requirements=["C", "W"]) for buffer in buffers], stream)
    machine = ImageMachine(loaded, generation, seed=seed, most_cycles=most_cycles)
    machine.launch(code, HostMemory(usable), scratchpad)
    for buffer, copy in zip(buffers, usable, strict=False):
        if copy is not buffer and buffer.tobytes() != (result := copy.tobytes()[: buffer.nbytes]):
            buffer[...] = np.frombuffer(result, buffer.dtype).reshape(buffer.shape)
    if machine.running:
        machine.settle()
    return Replay(machine.cycles)


def _require_same_device(loaded: Image, generation: Generation, stream: txn.Transaction) -> None:
    """Most images do not say which device they are for, but the first instruction of a core does."""
    if loaded.generation is None:
        ops = (op for commands in loaded.configurations.values() for op in commands.ops)
        first = next((op for op in ops if (place := image.program_place(op)) and place[1] == 0), None)
        if isinstance(first, txn.BlockWrite):
            architecture = likely_architecture(np.array(first.data, "<u4").tobytes(), generation.architecture)
            generation = next(each for each in GENERATIONS.values() if each.architecture == architecture)
    if generation.code != stream.generation:
        other = GENERATIONS[stream.generation].name if stream.generation in GENERATIONS else "another device"
        raise LaunchError(
            f"the image is for {generation.name}, and the control code is for {other}",
            hint="give the control code that was built together with the image",
        )


def _with_receipts(buffers: Sequence[Array], stream: txn.Transaction) -> list[Array]:
    """The buffers, with room for iron's receipts if the caller has left that out.

    Receipts are single words that the array writes past the tensors: to one more argument, or after the fifth tensor.
    """
    words = _single_words_written(stream)
    if len(buffers) in words:
        return [*buffers, np.zeros(_RECEIPTS_BYTES, np.uint8)]
    if len(buffers) == TRANSLATED_ARGUMENTS:
        start = rounded_up(buffers[-1].nbytes, ALIGNMENT)
        if start in words.get(len(buffers) - 1, ()):
            last = buffers[-1].reshape(-1).view(np.uint8)
            return [*buffers[:-1], np.pad(last, (0, start + _RECEIPTS_BYTES - len(last)))]
    return list(buffers)


def _single_words_written(stream: txn.Transaction) -> dict[int, set[int]]:
    """For each argument, the byte offsets of the descriptors that move one word and are not pushed as a fill."""
    registers: dict[int, int] = {}
    single: dict[int, txn.AddressPatch] = {}
    found: dict[int, set[int]] = defaultdict(set)
    for op in stream.ops:
        if isinstance(op, txn.BlockWrite):
            registers |= {op.address + index * WORD: word for index, word in enumerate(op.data)}
        elif isinstance(op, txn.AddressPatch):
            descriptor = op.address - BD[SHIM]["address"].word * WORD
            single.pop(descriptor, None)
            if registers.get(descriptor + BD[SHIM]["length"].word * WORD) == 1:
                single[descriptor] = op
                found[op.argument].add(op.offset)
        elif isinstance(op, txn.Write) and single:
            shim = Coord(split_address(op.address)[0].col, 0)
            fills = [register_address(shim, "mm2s_queue", number) for number in range(SHIM.channels)]
            if op.address in fills and (fill := single.get(register_address(shim, "bd", QUEUE["bd"].decode(op.value)))):
                found[fill.argument].discard(fill.offset)
    return {argument: offsets for argument, offsets in found.items() if offsets}


def _read(data: bytes, what: str) -> Image:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise LaunchError(
            f"the {what} must be bytes, not {type(data).__name__}", hint="Path(...).read_bytes() gives them"
        )
    try:
        return image.read(bytes(data))
    except txn.FormatError as error:
        raise LaunchError(f"the {what} cannot be read: {error}") from None


def _stream_of(control_code: bytes) -> bytes:
    """Older versions of mlir-aie write the stream as text, with a word on each line."""
    if not isinstance(control_code, bytes | bytearray | memoryview) or control_code[:4] == elf_file.MAGIC:
        return _own_code(_read(control_code, "control code"))
    if _HEXADECIMAL_WORDS.fullmatch(control_code):
        words = bytes(control_code).decode("utf-8-sig").split()
        return b"".join(int(word, 16).to_bytes(4, "little") for word in words)
    return bytes(control_code)


def _own_code(loaded: Image) -> bytes:
    """Of an ELF's sequences, the host launches that of the device called main."""
    if not loaded.codes:
        raise LaunchError(
            f"this {loaded.kind} image holds no control code", hint="give the insts.bin that goes with it"
        )
    codes = [code for code in loaded.codes if (code.sequence or "").startswith("main:")] or list(loaded.codes)
    if len(codes) > 1:
        names = listed([code.sequence or code.name for code in codes])
        raise LaunchError(f"the ELF holds several sequences, {names}", hint="give the control code of one of them")
    return codes[0].data
