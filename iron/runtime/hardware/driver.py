"""The NPU through Linux's amdxdna driver, with nothing else installed.

The driver takes a PDI and a buffer of control code, and never sees an xclbin. Both lie in a heap that the firmware
maps. Tensors lie in ordinary shared buffers, which the device reaches by their addresses in this process.
"""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from ctypes import addressof, c_uint32, c_uint64, sizeof
from typing import cast

import numpy as np

from iron.device.tiles import TRANSLATED_ARGUMENTS, WORD, Coord
from iron.formats.xclbin import OPERATIONS_PER_CYCLE
from iron.ir.diagnostics import LaunchError
from iron.ir.dtypes import Array
from iron.runtime.backend import Job, Loadable
from iron.runtime.hardware import amdxdna
from iron.runtime.hardware.amdxdna import COMMAND_HEADER, HEAP_BYTES, BufferType, Query
from iron.runtime.hardware.interface import (
    RUN_TRANSACTION,
    WATCHDOG_SECONDS,
    CodeBuffers,
    CommandState,
    DeviceError,
    Outcome,
    SharedBuffer,
    TileStatus,
)
from iron.runtime.hardware.node import KERNEL_LOG, DeviceNode
from iron.runtime.hardware.status import parse_columns

_MAP_FIXED = 0x10
_MOST_CONTEXTS = 64
_PATIENCE = 0.75 * WATCHDOG_SECONDS
"""After so many seconds the array's state is recorded, since the watchdog resets it."""
_CONTEXTS_HINT = (
    "npu1 has 6 contexts for all processes and npu2 16, so close sessions that are no longer needed; " + KERNEL_LOG
)


@contextmanager
def _reporting(what: str, hint: str = KERNEL_LOG) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DeviceError(f"the NPU's driver cannot {what}: {error.strerror}", hint=hint) from None


class _Buffer:
    """A buffer object, mapped into this process."""

    def __init__(self, node: DeviceNode, kind: BufferType, nbytes: int, heap: _Buffer | None = None) -> None:
        """One of kind DEV is cut from `heap`."""
        self._node = node
        self.handle: int = node.call(amdxdna.CreateBo(size=nbytes, type=kind)).handle
        info = node.call(amdxdna.GetBoInfo(handle=self.handle))
        self.memory: Array
        if heap:
            start = info.xdna_addr - heap.address
            self.memory = heap.memory[start : start + nbytes]
        elif kind is BufferType.DEV_HEAP:
            self.memory = _map_aligned(node.descriptor, info.map_offset, nbytes)
        else:
            self.memory = np.frombuffer(mmap.mmap(node.descriptor, nbytes, offset=info.map_offset), np.uint8)
        self.address: int = self.memory.ctypes.data if info.xdna_addr == amdxdna.NO_ADDRESS else info.xdna_addr
        """As the device knows it."""

    def upload(self) -> None:
        """Write the host's caches back, and empty them."""
        with _reporting("flush a buffer"):
            self._node.call(amdxdna.SyncBo(handle=self.handle, size=len(self.memory)))

    def download(self) -> None:
        """The same flush serves. In the direction "from the device" the driver expects a debug buffer, and fails."""
        self.upload()

    def free(self) -> None:
        with _reporting("free a buffer"):
            self._node.call(amdxdna.GemClose(handle=self.handle))


def _map_aligned(descriptor: int, offset: int, nbytes: int) -> Array:
    """Map a buffer at a multiple of its size.

    Python cannot choose an address. So it reserves twice the room, which it will also unmap, and the C library maps
    the buffer inside that. The pages are not locked, so the limit on locked memory does not matter.
    """
    room = np.frombuffer(mmap.mmap(-1, 2 * nbytes, mmap.MAP_PRIVATE), np.uint8)
    start = -room.ctypes.data % nbytes
    memory = room[start : start + nbytes]
    c_mmap = ctypes.CDLL(None, use_errno=True).mmap
    c_mmap.restype = ctypes.c_void_p
    c_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if c_mmap(memory.ctypes.data, nbytes, protection, flags, descriptor, offset) != memory.ctypes.data:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


class DriverNpu:
    """The open device. Its heap is made when a program is first loaded."""

    def __init__(self) -> None:
        self.node = DeviceNode()
        self.name = self.node.name
        self._heap: _Buffer | None = None
        with _reporting("describe the device"):
            self.metadata = self.node.query(Query.AIE_METADATA, amdxdna.AieMetadata())
            version = self.node.query(Query.FIRMWARE_VERSION, amdxdna.FirmwareVersion())
        self.firmware = f"{version.major}.{version.minor}.{version.patch}.{version.build}"

    def require_flow(self, program: Loadable) -> None:
        if program.lowered.plan.scratchpad:
            raise LaunchError(
                "backend='npu' cannot launch a program that was compiled for the ELF flow",
                program.design.graph.loc,
                hint="compile with flow='xclbin', or launch with backend='xrt'",
            )

    def allocate(self, nbytes: int, what: str) -> _Buffer:
        with _reporting(f"allocate {nbytes} bytes for {what}"):
            return _Buffer(self.node, BufferType.SHMEM, nbytes)

    def allocate_in_heap(self, nbytes: int, what: str) -> _Buffer:
        with _reporting("map its heap"):
            self._heap = self._heap or _Buffer(self.node, BufferType.DEV_HEAP, HEAP_BYTES)
        hint = f"the image and the control code share a heap of {HEAP_BYTES >> 20} MiB; {KERNEL_LOG}"
        with _reporting(f"allocate {nbytes} bytes for {what}", hint):
            return _Buffer(self.node, BufferType.DEV, nbytes, self._heap)

    def load(self, program: Loadable, arguments: Sequence[SharedBuffer]) -> _Context:
        columns = program.design.graph.device.columns
        if columns > self.metadata.cols:
            raise LaunchError(
                f"the design is for {columns} columns, and the driver offers {self.metadata.cols}",
                program.design.graph.loc,
                hint=f"build it with device='{program.design.graph.device.generation.name}_{self.metadata.cols}col'",
            )
        return _Context(self, program.pdi, columns, cast("Sequence[_Buffer]", arguments))

    def close(self) -> None:
        self._heap = None
        self.node.close()


def open_npu() -> DriverNpu:
    """This machine's NPU, through the Linux driver."""
    return DriverNpu()


class _Context:
    """A hardware context, with its image, its control code and the command that launches it."""

    def __init__(self, npu: DriverNpu, pdi: bytes, columns: int, arguments: Sequence[_Buffer]) -> None:
        self._npu, self._node, self._columns, self._arguments = npu, npu.node, columns, arguments
        self._code = CodeBuffers(lambda nbytes: npu.allocate_in_heap(nbytes, "the control code"))
        # Undone in reverse, so that the context is gone before any buffer that it may be reading.
        with ExitStack() as undo:
            undo.callback(self._code.free)
            image = npu.allocate_in_heap(len(pdi), "the image")
            undo.callback(image.free)
            image.memory.data[:] = pdi
            image.upload()
            with _reporting("allocate a command"):
                self._command = _Buffer(self._node, BufferType.CMD, mmap.PAGESIZE)
            undo.callback(self._command.free)
            self._create()
            undo.callback(self._destroy)
            self._configure(image)
            self._undo = undo.pop_all()

    def _create(self) -> None:
        quality = amdxdna.QosInfo()
        cores = self._columns * self._npu.metadata.core.row_count
        request = amdxdna.CreateHwctx(qos_p=addressof(quality), max_opc=OPERATIONS_PER_CYCLE, num_tiles=cores)
        with _reporting("create a context", _CONTEXTS_HINT):
            self._node.call(request)
        self._handle, self._timeline = request.handle, request.syncobj_handle

    def _configure(self, image: _Buffer) -> None:
        config = amdxdna.ConfigCu(num_cus=1)
        config.cu_configs[0].cu_bo = image.handle
        request = amdxdna.ConfigHwctx(handle=self._handle, param_val=addressof(config), param_val_size=sizeof(config))
        with _reporting("load the image"):
            self._node.call(request)

    def _destroy(self) -> None:
        with _reporting("destroy a context"):
            self._node.call(amdxdna.DestroyHwctx(handle=self._handle))

    def close(self) -> None:
        self._undo.close()

    def run(self, job: Job, seconds: float) -> Outcome:
        code_buffer = cast(_Buffer, self._code.holding(job))
        command = self._command
        self._write_command(code_buffer.address, len(job.code.data))
        used = [buffer.handle for buffer in (code_buffer, *self._arguments)]
        handles = (c_uint32 * len(used))(*used)
        request = amdxdna.ExecCmd(
            hwctx=self._handle, cmd_handles=command.handle, cmd_count=1, args=addressof(handles), arg_count=len(used)
        )
        with _reporting("launch"):
            point, start = self._node.call(request).seq, time.monotonic()
            tiles = None
            if not self._wait(point, start + min(seconds, _PATIENCE)):
                tiles = self._tiles()
                if not self._wait(point, start + seconds):
                    return Outcome(CommandState.TIMEOUT, self._tiles())
        state = CommandState(COMMAND_HEADER["state"].decode(struct.unpack_from("<I", command.memory.data)[0]))
        *version, operation = struct.unpack_from("<3I", command.memory.data, WORD)
        return Outcome(state, tiles, operation if tuple(version) == amdxdna.HEALTH_REPORT else None)

    def _write_command(self, code_address: int, code_bytes: int) -> None:
        """The arguments are those of an xclbin's kernel. Their 15 words fit the 19 of the firmware's message."""
        addresses = [buffer.address for buffer in self._arguments]
        addresses += [0] * (TRANSLATED_ARGUMENTS - len(addresses))
        first_compute_unit = 1
        payload = struct.pack(
            f"<I2QI{TRANSLATED_ARGUMENTS}Q", first_compute_unit, RUN_TRANSACTION, code_address, code_bytes, *addresses
        )
        header = COMMAND_HEADER.word(
            state=CommandState.NEW, count=len(payload) // WORD, opcode=amdxdna.START_CU, type=amdxdna.CU_COMMAND
        )
        self._command.memory.data[: WORD + len(payload)] = struct.pack("<I", header) + payload

    def _wait(self, point: int, deadline: float) -> bool:
        """Whether the command at that point of the context's timeline has ended by then."""
        handle, points = c_uint32(self._timeline), c_uint64(point)
        request = amdxdna.SyncobjTimelineWait(
            handles=addressof(handle),
            points=addressof(points),
            timeout_nsec=int(deadline * 1e9),
            count_handles=1,
            flags=amdxdna.WAIT_FOR_SUBMIT,
        )
        try:
            self._node.call(request)
        except OSError as error:
            if error.errno != errno.ETIME:
                raise
            return False
        return True

    def _tiles(self) -> Mapping[Coord, TileStatus] | None:
        """The state of the context's tiles. It only explains a failure, so a driver that refuses it is no error."""
        metadata = self._npu.metadata
        dump = ctypes.create_string_buffer(metadata.cols * metadata.col_size)
        with suppress(OSError):
            first = self._first_column()
            status = self._node.query(Query.AIE_STATUS, amdxdna.AieStatus(addressof(dump), len(dump)))
            # The dump has the columns of all contexts, side by side.
            filled = [column for column in range(metadata.cols) if status.cols_filled >> column & 1]
            columns = dict(zip(filled, parse_columns(dump.raw, metadata) or (), strict=False))
            if first is not None and all(first + column in columns for column in range(self._columns)):
                return {
                    Coord(column, row): tile
                    for column in range(self._columns)
                    for row, tile in columns[first + column].items()
                }
        return None

    def _first_column(self) -> int | None:
        """Where the driver put this context. Handles repeat between sessions, but ours has a launch under way."""
        contexts = (amdxdna.HwctxInfo * _MOST_CONTEXTS)()
        request = amdxdna.GetInfo(param=Query.HW_CONTEXTS, buffer_size=sizeof(contexts), buffer=addressof(contexts))
        self._node.call(request)
        busy = [c for c in contexts if c.context_id == self._handle and c.command_submissions > c.command_completions]
        # In a container the driver knows this process by another id.
        ours = [context for context in busy if context.pid == os.getpid()] or busy
        return int(ours[0].start_col) if len(ours) == 1 else None
