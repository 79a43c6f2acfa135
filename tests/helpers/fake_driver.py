"""A stand-in for Linux's amdxdna driver that feeds the simulator.

The device node is a plain file, so buffers are really mapped, at addresses that the stand-in looks up as an IOMMU
would. It decodes each ioctl by its own layouts, and makes the checks that the driver makes. It is as hostile as the
hardware may be: the device sees host memory only through a flush, fresh memory holds noise, and a command has
the firmware's limit on its arguments.
"""

import ctypes
import errno
import fcntl
import os
import struct
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from fake_trace import TraceUnits
from loaded_images import array_with

import iron
from iron.runtime.hardware import node
from iron.sim.host_memory import HostMemory

HEAP, HEAP_BASE, NO_ADDRESS = 64 << 20, 0x400_0000, 2**64 - 1
SHMEM, DEV_HEAP, DEV, CMD = 1, 2, 3, 4
COMPLETED, ERROR, ABORT, TIMEOUT = 4, 5, 6, 8
TILES = [(4, 2, 2, 16, 4), (1, 1, 6, 64, 6), (1, 0, 2, 16, 4)]
"""Rows, first row, channels, locks and event registers of cores, memory tiles and shims."""


def refuse(number):
    raise OSError(number, os.strerror(number))


def peek(layout, address):
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def poke(address, data):
    ctypes.memmove(address, data, len(data))


def position_of(descriptor):
    try:
        return os.lseek(descriptor, 0, os.SEEK_CUR)
    except OSError:
        return None


class Buffer:
    def __init__(self, driver, kind, size, offset):
        self.kind, self.size, self.offset = kind, size, offset
        self.host = np.memmap(driver.path, np.uint8, "r+", offset, size)
        if kind != DEV_HEAP:
            self.host[:] = 0xA5
            self.device, self.flushed = self.host.copy(), self.host.copy()
        self.own_mapping = self.host.ctypes.data

    def flush(self):
        """What the host changed is written back, and then it sees what the device wrote."""
        dirty = self.host != self.flushed
        self.device[dirty] = self.host[dirty]
        self.host[:] = self.flushed[:] = self.device


class Driver:
    """`outcome` is a state that launches end in, or "never"; `stuck` gives tiles' status words while one hangs.

    `defect` makes the cores misread their programs, as `loaded_images` describes. The self-test is off unless a test
    turns it on, since it takes hundreds of launches.
    """

    def __init__(self, root, monkeypatch, name="NPU Strix"):
        self.path, self.sysfs = root / "dev/accel1", root / "sys"
        self.path.parent.mkdir(parents=True)
        self.path.touch()
        (self.sysfs / "class/accel/accel0/device").mkdir(parents=True)  # Another maker's.
        self.name_file = self.sysfs / "class/accel/accel1/device/vbnv"
        self.name_file.parent.mkdir(parents=True)
        self.name_file.write_text(name + "\n")
        self.columns, self.first_column, self.most_contexts = 8, 0, 16
        self.outcome, self.stuck, self.operation, self.spoil, self.gives_addresses = None, {}, None, False, False
        self.buffers, self.heaps, self.contexts = {}, {}, {}
        self.made, self.launches, self.flushes = 0, 0, 0
        self.end, self.handles, self._ioctl = 0, 0, fcntl.ioctl
        self.firmware, self.defect = (1, 1, 2, 64), None
        monkeypatch.setenv("IRON_SELF_TEST", "0")
        monkeypatch.setattr(node, "SYSFS", self.sysfs)
        monkeypatch.setattr(node, "DEVICE_NODES", self.path.parent)
        monkeypatch.setattr(fcntl, "ioctl", self.ioctl)

    def ioctl(self, descriptor, request, argument=0, *rest):
        if not isinstance(descriptor, int) or not os.path.samestat(os.fstat(descriptor), self.path.stat()):
            return self._ioctl(descriptor, request, argument, *rest)
        handler, layout = {
            0x40086409: (self.gem_close, "<2I"),
            0xC0386440: (self.create_hwctx, "<3Q8I"),
            0xC0086441: (self.destroy_hwctx, "<2I"),
            0xC0186442: (self.config_hwctx, "<2IQ2I"),
            0xC0206443: (self.create_bo, "<3Q2I"),
            0xC0306444: (self.get_bo_info, "<2Q2I3Q"),
            0xC0186445: (self.sync_bo, "<2I2Q"),
            0xC0386446: (self.exec_cmd, "<2Q2I2Q2IQ"),
            0xC0106447: (self.get_info, "<2IQ"),
            0xC02864CA: (self.timeline_wait, "<2Qq4I"),
        }[request]
        fields = struct.unpack(layout, bytes(argument))
        results = handler(descriptor, *fields) or ()
        poke(ctypes.addressof(argument), struct.pack(layout, *fields[: len(fields) - len(results)], *results))
        return 0

    # Buffers.

    def create_bo(self, client, flags, vaddr, size, kind, _):
        assert not flags and not vaddr and size and kind in (SHMEM, DEV_HEAP, DEV, CMD)
        if kind == DEV:
            heap = self.heaps[client]
            taken = [b for b in self.buffers.values() if b.kind == DEV and b.heap is heap]
            offset = max((b.offset + b.size for b in taken), default=heap.offset)
            offset += -offset % 0x8000
            if offset + size > heap.offset + HEAP:
                refuse(errno.ENOSPC)
        else:
            assert kind != DEV_HEAP or size == HEAP
            offset, self.end = self.end, self.end + size + -size % 0x8000
            os.truncate(self.path, self.end)
        self.handles += 1
        buffer = self.buffers[self.handles] = Buffer(self, kind, size, offset)
        if kind == DEV_HEAP:
            self.heaps[client] = buffer
        buffer.heap = self.heaps.get(client)
        return (self.handles,)

    def host_address(self, buffer):
        """Where the process has mapped a buffer."""
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, _, offset, *_ = line.split()
            start, end = (int(part, 16) for part in span.split("-"))
            address = start + buffer.offset - int(offset, 16)
            if line.endswith(str(self.path)) and start <= address < end and address != buffer.own_mapping:
                return address
        return refuse(errno.EINVAL)

    def device_address(self, buffer):
        if buffer.kind in (DEV, DEV_HEAP):
            return HEAP_BASE + buffer.offset - buffer.heap.offset
        return 0x1_0000_0000 + buffer.offset if self.gives_addresses else NO_ADDRESS

    def get_bo_info(self, client, ext, ext_flags, handle, pad, *_):
        assert not (ext or ext_flags or pad)
        buffer = self.buffers[handle]
        return NO_ADDRESS if buffer.kind == DEV else buffer.offset, NO_ADDRESS, self.device_address(buffer)

    def sync_bo(self, client, handle, direction, offset, size):
        if direction:
            refuse(errno.EINVAL)
        assert (offset, size) == (0, self.buffers[handle].size)
        self.flushes += 1
        self.buffers[handle].flush()

    def gem_close(self, client, handle, pad):
        in_use = [each for context in self.contexts.values() for each in (context.image, *context.running)]
        assert handle not in in_use
        del self.buffers[handle]

    # Contexts.

    def create_hwctx(self, client, ext, ext_flags, qos, umq, log, operations, tiles, memory, *_):
        assert not (ext or ext_flags or umq or log or memory) and peek("<6I", qos) == (0,) * 6 and operations == 2048
        assert self.host_address(self.heaps[client]) % HEAP == 0
        # The kernel destroys a context when the file that made it is closed.
        self.contexts = {n: c for n, c in self.contexts.items() if position_of(c.client) == c.file}
        if not 0 < tiles // 4 <= self.columns or len(self.contexts) >= self.most_contexts:
            refuse(errno.EINVAL)
        self.made += 1
        # Descriptors' numbers are used again, so an open file is known by a position that only it has.
        file = position_of(client) or os.lseek(client, self.made, os.SEEK_SET)
        self.contexts[self.made] = SimpleNamespace(
            client=client, file=file, columns=tiles // 4, image=None, running=(), points=0
        )
        return self.made, 1000 + self.made

    def config_hwctx(self, client, handle, kind, pointer, size, pad):
        count, *pads, image, function = peek("<4H2I", pointer)
        assert (kind, size, pad, count, pads, function) == (0, 16, 0, 1, [0, 0, 0], 0)
        assert self.buffers[image].kind == DEV and self.contexts[handle].image is None
        self.contexts[handle].image = image
        self.configure(self.contexts[handle])

    def configure(self, context):
        pdi, name = self.buffers[context.image].device.tobytes(), self.name_file.read_text().strip()
        context.machine = array_with(pdi, name, context.columns, self.defect)

    def suspend(self):
        """What aie2_hwctx_suspend and aie2_hwctx_resume do: each context is made anew from its image, unannounced."""
        for context in self.contexts.values():
            self.configure(context)

    def destroy_hwctx(self, client, handle, pad):
        del self.contexts[handle]

    # Launches.

    def exec_cmd(self, client, ext, ext_flags, handle, kind, command, pointer, commands, count, _):
        assert not (ext or ext_flags or kind) and commands == 1
        context = self.contexts[handle]
        context.running, context.interrupted = (command, *peek(f"<{count}I", pointer)), False
        context.points += 1
        return (context.points - 1,)

    def payload(self, handle):
        buffer = self.buffers[handle]
        (header,) = struct.unpack_from("<I", buffer.host)
        assert buffer.kind == CMD and header & 0xFFF == 1 and header >> 28 == 3
        return header >> 23 & 31, buffer.host[4 : 4 + 4 * (header >> 12 & 0x7FF)].tobytes()

    def timeline_wait(self, client, handles, points, deadline, count, flags, *_):
        context = self.contexts[peek("<I", handles)[0] - 1000]
        assert (count, flags, peek("<Q", points)[0]) == (1, 2, context.points - 1)
        assert abs(deadline - time.monotonic_ns()) < 3600e9
        if not context.interrupted:
            context.interrupted, context.waits = True, 0
            refuse(errno.EINTR)
        context.waits += 1
        if self.outcome == "never":
            time.sleep(max(0, deadline - time.monotonic_ns()) / 1e9)
        if self.outcome == "never" or (self.outcome == TIMEOUT and context.waits == 1):
            refuse(errno.ETIME)
        command = context.running[0]
        opcode, payload = self.payload(command)
        assert opcode == 0 and len(payload) <= 4 + 19 * 4
        state = self.outcome or self.launch(context, payload)
        self.buffers[command].host[0] = state
        if state != COMPLETED:
            self.stuck = {}  # The watchdog resets the array.
            self.buffers[command].host[4:] = 0xFF
            if self.operation is not None:
                struct.pack_into("<3I", self.buffers[command].host, 4, 1, 0, self.operation)
        context.running = ()

    def launch(self, context, payload):
        mask, opcode, code_address, code_bytes = struct.unpack_from("<I2QI", payload)
        addresses = [address for (address,) in struct.iter_unpack("<Q", payload[24:])]
        assert (mask, opcode) == (1, 3) and len(addresses) >= 5
        pinned = {}
        for buffer in (self.buffers[handle] for handle in context.running[1:]):
            address = self.device_address(buffer)
            pinned[self.host_address(buffer) if address == NO_ADDRESS else address] = buffer
        assert pinned[code_address].kind == DEV
        code = pinned[code_address].device[:code_bytes].tobytes()
        tensors = [pinned[address].device for address in addresses if address]
        self.launches += 1
        try:
            with TraceUnits(context.machine, code, self.first_column):
                context.machine.launch(code, HostMemory(tensors))
                context.machine.settle()
        except iron.Hang:
            return TIMEOUT
        for tensor in tensors if self.spoil else ():
            tensor[3] ^= 0x40
        return COMPLETED

    # Queries.

    def get_info(self, client, query, size, pointer):
        if query == 0:
            dump, room, _ = peek("<Q2I", pointer)
            # Another context has the first column, if ours does not.
            last = self.first_column + max(context.columns for context in self.contexts.values())
            filled = sorted({0, *range(self.first_column, last)})
            data = b"".join(self.column_status(column - self.first_column) for column in filled)
            assert len(data) <= room
            poke(dump, data)
            answer = struct.pack("<Q2I", dump, room, sum(1 << column for column in filled))
        elif query == 1:
            answer = struct.pack("<I2H2I", len(self.column_status(0)), self.columns, 6, 1, 1)
            answer += b"".join(struct.pack("<5H6x", *kind) for kind in TILES)
        elif query == 5:
            answer = b""
            for handle, context in self.contexts.items():
                for first, pid, done in ((0, 1, context.points), (self.first_column, os.getpid(), context.points - 1)):
                    answer += struct.pack("<4Iq2Q24x", handle, first, context.columns, 0, pid, context.points, done)
        else:
            assert query == 8
            answer = struct.pack("<4I", *self.firmware)
        assert len(answer) <= size
        poke(pointer, answer)

    def column_status(self, column):
        data = b""
        for rows, first, channels, locks, events in TILES:
            for row in range(first, first + rows):
                tile = self.stuck.get((column, row), {})
                words = [tile.get((way, number), 0) for number in range(channels) for way in ("s2mm", "mm2s")]
                words += [0xEEEEEEEE] * events
                if row >= 2:
                    words += [0xEEEEEEEE] * events + [tile.get("core", 1), tile.get("pc", 0), 0x70000, 0x20]
                data += struct.pack(f"<{len(words)}I", *words) + bytes(tile.get(("lock", n), 0) for n in range(locks))
        return data
