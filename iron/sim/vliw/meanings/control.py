"""Branches, and the instructions that wait on what is around the core."""

import numpy as np

from iron.sim.vliw.meanings.table import meaning
from iron.sim.vliw.native.lanes import Lanes, concatenate, where
from iron.sim.vliw.native.state import Stop
from iron.sim.vliw.operation import TracedInstruction
from iron.sim.vliw.surroundings import CASCADE_BYTES

_LOCK_CYCLE = 4
"""In Peano's code, the accesses that come before a lock operation end before this cycle, and the others start after."""
_STREAM_CYCLE = 2
_BUS_CYCLE = 5


@meaning(r"j|ret")
def jump(op: TracedInstruction, target: Lanes | None = None) -> None:
    """Go to a target or, with none, return to the address in the link register."""
    op.jump(op.read("lr") if target is None else target)


@meaning(r"jl")
def call(op: TracedInstruction, target: Lanes) -> None:
    """Go to a target, and leave the return address in the link register."""
    op.write("lr", op.return_address())
    op.jump(target)


@meaning(r"jz|jnz")
def branch(op: TracedInstruction, condition: Lanes, target: Lanes) -> None:
    """Go to a target if a register is zero, or if it is not."""
    op.jump(target, condition.equals(0) if op.name == "jz" else condition.differs(0))


@meaning(r"jnzd")
def count_down(op: TracedInstruction, count: Lanes, target: Lanes) -> Lanes:
    """Go to a target unless a counter is zero, and take one from the counter."""
    op.jump(target, count.differs(0))
    if "srcarry" in op.opcode.timing.writes:
        op.write("srcarry", count.differs(0).astype(np.uint32))
    return count - 1


@meaning(r"done")
def done(op: TracedInstruction) -> None:
    """Stop the core."""
    op.halt()


@meaning(r"event(\.\w+)?|nop\w*")
def nothing(op: TracedInstruction, *number: Lanes) -> None:
    """An event only feeds the trace unit."""


@meaning(r"(?P<action>acq|rel)(\.cond)?")
def lock(op: TracedInstruction, number: Lanes, value: Lanes, condition: Lanes | None = None, *, action: str) -> None:
    """The value is a signed number of 7 bits."""
    stop = Stop.ACQUIRE if action == "acq" else Stop.RELEASE
    when = None if condition is None else condition.differs(0)
    op.request(stop, _LOCK_CYCLE, [number & 63, (value << 25).signed() >> 25], when)


@meaning(r"counter")
def counter(op: TracedInstruction) -> Lanes:
    """The hardware's also counts the cycles of stalls and waits."""
    return op.cycle_count()


def read_cascade(op: TracedInstruction) -> Lanes:
    """Zeros, if the control register has turned the cascade off."""
    enabled = (op.read("crscden") if op.has("crscden") else op.constant(1)).bit(0)
    cycle = max(_STREAM_CYCLE, enabled.stage.moment.cycle)
    op.request(Stop.CASCADE_IN, cycle, [], enabled)
    return where(enabled, op.reply(Stop.CASCADE_IN, cycle, CASCADE_BYTES), 0)


@meaning(r"cascade\.get(?:\.(?P<part>lo|hi|[0-3]))?")
def cascade_get(op: TracedInstruction, *, part: str | None) -> Lanes:
    """The other parts of a wider register are cleared."""
    position = {None: 0, "lo": 0, "hi": 1, "0": 0, "1": 1, "2": 2, "3": 3}[part]
    return concatenate([*[op.zeros(CASCADE_BYTES)] * position, read_cascade(op)])


def read_cascade_into_quarter(op: TracedInstruction) -> Lanes:
    """An accumulator that is zero but for the quarter that r31 names. A form that steps r31 names the next one."""
    letter = "v" if op.has("v") else "r"
    position = op.read(letter)
    if letter == "v":
        op.write(letter, position + 1)
    data = read_cascade(op).view(np.uint64)
    return where(position.constant(np.arange(32) // 8).equals(position & 3), data.tile(32), 0).view(np.uint8)


@meaning(r"cascade\.get\.(at|step)", by_hand=True)
def cascade_get_quarter(op: TracedInstruction) -> None:
    """Read the cascade into a quarter of an accumulator."""
    op.write("d", read_cascade_into_quarter(op))


@meaning(r"cascade\.put")
def cascade_put(op: TracedInstruction, data: Lanes) -> None:
    """Send a vector down the cascade, if that is enabled."""
    cycle = max(_STREAM_CYCLE, op.opcode.timing.reads["crmcden"], data.stage.moment.cycle)
    op.request(Stop.CASCADE_OUT, cycle, [data], op.read("crmcden").bit(0))


@meaning(r"get(?P<hurried>\.nb)?")
def stream_get(op: TracedInstruction, *, hurried: str | None) -> Lanes:
    """Bit 0 of the status says that the word ends a packet, and bit 1 that there was a word."""
    op.request(Stop.STREAM_IN, _STREAM_CYCLE, [op.constant(int(not hurried))])
    reply = op.reply(Stop.STREAM_IN, _STREAM_CYCLE, 12).view(np.uint32)
    op.write("srss0", reply[1] << 1 | reply[2])
    return reply[0]


@meaning(r"put(?P<hurried>\.nb)?(?P<ending>\.tlast|\.cond|\.if)?")
def stream_put(op: TracedInstruction, word: Lanes, *condition: Lanes, hurried: str | None, ending: str | None) -> None:
    """Send a word on the core's own stream, perhaps as the last of a packet."""
    last = condition[0] & 1 if condition else op.constant(int(ending == ".tlast"))
    op.request(Stop.STREAM_OUT, _STREAM_CYCLE, [op.constant(int(not hurried)), word, last])
    if hurried:
        op.write("srms0", op.reply(Stop.STREAM_OUT, _STREAM_CYCLE, 4))


@meaning(r"put\.ph(?P<hurried>\.nb)?(?P<ending>\.tlast|\.cond|\.if)?")
def put_packet_header(op: TracedInstruction, number: Lanes, kind: Lanes, *last: Lanes, **options: str | None) -> None:
    """It names the packet's id and type, and the tile that sends it."""
    tile = op.core_id()
    header = tile >> 16 << 21 | (tile & 31) << 16 | (kind & 7) << 12 | number & 31
    stream_put(op, _with_parity(header), *last, **options)


@meaning(r"put\.cph(?P<hurried>\.nb)?(?P<ending>\.tlast|\.cond|\.if)?")
def put_control_header(
    op: TracedInstruction,
    address: Lanes,
    words: Lanes,
    action: Lanes,
    number: Lanes,
    *last: Lanes,
    **options: str | None,
) -> None:
    """The second word of a control packet, which says what to do at an address and where to send the answer."""
    header = (number & 31) << 24 | (action & 3) << 22 | (words & 3) << 20 | address
    stream_put(op, _with_parity(header), *last, **options)


def _with_parity(header: Lanes) -> Lanes:
    return header | ~header.apply("ctpop") << 31


@meaning(r"lda\.tm", by_hand=True)
def read_tile_register(op: TracedInstruction) -> None:
    """Read one of the tile's memory-mapped registers."""
    op.request(Stop.READ_REGISTER, _BUS_CYCLE, [op.address()])
    op.write(op.outputs()[0], op.reply(Stop.READ_REGISTER, _BUS_CYCLE, 4))


@meaning(r"st\.tm", by_hand=True)
def write_tile_register(op: TracedInstruction) -> None:
    """Write one of the tile's memory-mapped registers."""
    op.request(Stop.WRITE_REGISTER, _BUS_CYCLE, [op.address(), op.read(op.inputs()[0])])
