"""A stand-in for pyxrt that feeds the simulator, with the signatures of XRT 2.26's binding.

It is as hostile as XRT may be: a buffer's two sides meet only in `sync`, fresh buffers hold noise, and in the ELF
flow the array is reset whenever another run object starts. It loads real xclbins and full ELFs.
"""

import enum
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from loaded_images import array_with

import iron
from iron.formats import elf as elf_format
from iron.formats import elf_file, txn
from iron.formats import xclbin as xclbin_format
from iron.sim.host_memory import HostMemory

xclBOSyncDirection = enum.Enum("xclBOSyncDirection", "XCL_BO_SYNC_BO_TO_DEVICE XCL_BO_SYNC_BO_FROM_DEVICE")
ert_cmd_state = enum.Enum("ert_cmd_state", "ERT_CMD_STATE_COMPLETED ERT_CMD_STATE_TIMEOUT ERT_CMD_STATE_ERROR")
xrt_info_device = enum.Enum("xrt_info_device", {"bdf": 0, "name": 1})
_CODE_GROUP = 65537
world = SimpleNamespace()


def install(monkeypatch, name="NPU Strix"):
    """Returns what the stand-in records, and the `outcome`, `spoil` and `defect` that a test may set."""
    vars(world).update(name=name, contexts=0, buffers=0, runs=0, waits=[], outcome=None, spoil=False, defect=None)
    monkeypatch.setenv("IRON_SELF_TEST", "0")
    monkeypatch.setitem(sys.modules, "pyxrt", sys.modules[__name__])
    return world


def _typed(*pairs):
    assert all(type(value) is kind for value, kind in zip(pairs[::2], pairs[1::2], strict=True)), pairs


class device:
    def __init__(self, index, /):
        if not world.name:
            raise RuntimeError(f"No such device with index '{index}'")
        self.registered = {}

    def get_info(self, key, /):
        assert key is xrt_info_device["name"]
        return world.name

    def register_xclbin(self, image, /):
        self.registered[image.get_uuid()] = image


class elf:
    def __init__(self, path, /):
        _typed(path, str)
        codes, pdis, self.columns = elf_format.decode(elf_file.read(Path(path).read_bytes()))
        self.codes, self.pdi = {code.sequence: code for code in codes}, pdis[1]


class xclbin:
    def __init__(self, path, /):
        _typed(path, str)
        self.data = Path(path).read_bytes()
        self.columns, _, (self.pdi,) = xclbin_format.decode(self.data)

    def get_uuid(self):
        return self.data[416:432]


class bo:
    host_only, cacheable = object(), object()

    def __init__(self, owner, size, flags, group, /):
        _typed(owner, device, size, int, group, int)
        assert size and (flags, group) in ((bo.host_only, 0), (bo.cacheable, _CODE_GROUP))
        self.flags, self.host, self.device = flags, np.full(size, 0xA5, np.uint8), np.full(size, 0x5A, np.uint8)
        world.buffers += 1

    def map(self):
        return self.host.data

    def write(self, data, seek, /):
        self.host[seek : seek + len(data)] = np.frombuffer(data, np.uint8)

    def sync(self, direction, /):
        sides = [self.host, self.device]
        source, target = sides if direction is xclBOSyncDirection.XCL_BO_SYNC_BO_TO_DEVICE else sides[::-1]
        target[:] = source


class hw_context:
    def __init__(self, owner, source, /):
        self.codes, self.last, self.owner = {}, None, owner
        self.xclbin = None if type(source) is elf else owner.registered[source]
        self.pdi, self.columns = (self.xclbin or source).pdi, (self.xclbin or source).columns
        self.reset() if self.xclbin else self.add_config(source)
        world.contexts += 1
        world.latest_context = weakref.proxy(self)

    def add_config(self, source, /):
        if {name.split(":")[0] for name in source.codes} & {name.split(":")[0] for name in self.codes}:
            raise RuntimeError("kernel already exists, cannot use this ELF with this hw ctx")
        assert not self.xclbin and source.pdi == self.pdi
        self.codes |= source.codes

    def reset(self):
        self.machine = array_with(self.pdi, world.name, self.columns, world.defect)


class kernel:
    def __init__(self, context, name, /):
        assert f'<kernel name="{name}"'.encode() in context.xclbin.data
        self.context, self.code, self.relocations = context, None, ()

    def group_id(self, argument, /):
        return _CODE_GROUP if argument == 1 else 65536

    def __call__(self, opcode, code, size, /, *buffers):
        _typed(opcode, int, size, int)
        assert (opcode, code.flags) == (3, bo.cacheable)
        launch = run(self)
        launch.code, launch.arguments = code.device[:size].tobytes(), dict(enumerate(buffers))
        launch.start()
        return launch


class _ElfKernel:
    def __init__(self, context, name, /):
        self.context, self.code, self.relocations = context, context.codes[name].data, context.codes[name].relocations


ext = SimpleNamespace(kernel=_ElfKernel)


class run:
    def __init__(self, kernel, /):
        self.context, self.code, self.arguments, self.state = kernel.context, kernel.code, {}, None
        sizes = [each.size for each in kernel.relocations if each.symbol == "scratch-pad-ctrl"]
        self.scratchpad = bo(self.context.owner, sizes[0], bo.host_only, 0) if sizes else None
        world.runs += 1

    def set_arg(self, number, buffer, /):
        _typed(number, int, buffer, bo)
        self.arguments[number] = buffer

    def get_ctrl_scratchpad_bo(self):
        if not self.scratchpad:
            raise RuntimeError("Control scratchpad memory is not present")
        return self.scratchpad

    def start(self):
        self.state = "started"

    def wait(self, milliseconds, /):
        _typed(milliseconds, int)
        assert self.state == "started" and 0 < milliseconds < 1 << 32
        self.state, context = None, self.context
        world.waits.append(milliseconds)
        if world.outcome:
            context.machine = None
            return ert_cmd_state[world.outcome]
        assert (type(txn.decode(self.code).ops[0]) is txn.LoadPdi) == (not context.xclbin)
        if not context.xclbin and context.last is not self:
            context.last = self
            context.reset()
        buffers = [self.arguments[number].device for number in range(len(self.arguments))]
        slots = self.scratchpad.device.view(np.uint32).tolist() if self.scratchpad else []
        try:
            context.machine.launch(self.code, HostMemory(buffers), slots)
            context.machine.settle()
        except iron.Hang:
            return ert_cmd_state.ERT_CMD_STATE_TIMEOUT
        for buffer in buffers if world.spoil else ():
            buffer[3] ^= 0x40
        return ert_cmd_state.ERT_CMD_STATE_COMPLETED
