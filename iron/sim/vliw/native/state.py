"""The memory that Python and the native code share: the state of a core, and the layout of a micro-operation."""

import ctypes
from enum import IntEnum, auto

import numpy as np

WINDOW = 1 << 16
"""A core's address space is cut into windows of this many bytes, each with one memory or none behind it."""
WINDOWS = 16
WIDEST_ACCESS = 128

PIPELINE_DEPTH = 16
"""No instruction is in flight for this many cycles."""
LATCH_BYTES = 1600
"""What one instruction may carry from stage to stage. Not a power of two, so that latches spread over a cache."""
LATCH_SLOTS = 7
REGISTER_BYTES = 4096
REPLY_BYTES = 64
_CACHE_LINE = 64


class Stop(IntEnum):
    """Why native code hands control back to Python. Any values that go with it are in `CoreState.mailbox`."""

    TRANSLATE = auto()
    SPECIALISE = auto()
    PAUSE = auto()
    DRAINED = auto()
    ACQUIRE = auto()
    RELEASE = auto()
    CASCADE_IN = auto()
    CASCADE_OUT = auto()
    STREAM_IN = auto()
    STREAM_OUT = auto()
    READ_REGISTER = auto()
    WRITE_REGISTER = auto()
    UNWRITTEN = auto()
    STRAY = auto()
    MISALIGNED = auto()
    MISALIGNED_TARGET = auto()
    MISSHAPEN_LOOP = auto()
    HASTY_LOOP = auto()


class MicroOperation(ctypes.Structure):
    """One stage of one instruction. Its function takes the state and this, and gives the next one, or null to stop."""

    _fields_ = (
        ("function", ctypes.c_int64),
        ("operands", ctypes.c_int64),  # The address of 64-bit words: immediates, and where its registers lie.
        ("issue", ctypes.c_int64),  # The cycle in which the instruction issued, counted from the start of the block.
        ("address", ctypes.c_int64),  # Of its bundle.
    )


class CoreState(ctypes.Structure):
    """All that changes while a core runs, but for data memory."""

    _fields_ = (
        ("registers", ctypes.c_uint8 * REGISTER_BYTES),
        ("latches", ctypes.c_uint8 * (PIPELINE_DEPTH * LATCH_SLOTS * LATCH_BYTES)),
        ("mailbox", ctypes.c_uint32 * 32),
        ("replies", ctypes.c_uint8 * REPLY_BYTES * (max(Stop) + 1)),  # By `Stop`, as several can fall in one cycle.
        ("nothing", ctypes.c_uint8 * WIDEST_ACCESS),  # What a load reads where there is no memory.
        ("memories", ctypes.c_int64 * WINDOWS),
        ("memory_sizes", ctypes.c_int64 * WINDOWS),
        ("written", ctypes.c_int64 * WINDOWS),  # For each window, the address of a flag for each of its words.
        ("cursor", ctypes.c_int64),  # The micro-operation to go on with.
        ("stopped_at", ctypes.c_int64),  # The one that stopped.
        ("stop", ctypes.c_int64),
        ("now", ctypes.c_int64),  # The bundles issued before this block.
        ("pause_at", ctypes.c_int64),
        ("links", ctypes.c_int64),  # The program's table from an address to the blocks that start there.
        ("pc", ctypes.c_int64),  # Where this block starts.
        ("pipeline", ctypes.c_int64),  # The number of what was in flight there.
        ("jump", ctypes.c_int64),  # Where a branch whose delay slots are over goes, or -1.
        ("halted_at", ctypes.c_int64),
        ("setup_cycle", ctypes.c_int64),  # When a loop register was last written, and by which bundle.
        ("setup_address", ctypes.c_int64),
        ("stalls", ctypes.c_int64),
        ("access_cycle", ctypes.c_int64),  # The last cycle with an access, and the banks that it used once and twice.
        ("banks_used", ctypes.c_int64),
        ("banks_shared", ctypes.c_int64),
    )


def new_state() -> CoreState:
    """All zeros, and on a line of the host's cache, so that no vector register or latch straddles two."""
    memory = np.zeros(ctypes.sizeof(CoreState) + _CACHE_LINE, np.uint8)
    return CoreState.from_buffer(memory.data, -memory.ctypes.data % _CACHE_LINE)
