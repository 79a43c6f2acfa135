"""Running on this machine the very LLVM IR that aiecc would hand to Peano.

Clang compiles it, with each intrinsic calling a model below, and with a simple DMA behind the core's locks.
"""

import ctypes
import re
import shutil
from collections import deque
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from peer import tool

from iron.codegen.main_function import symbols
from iron.codegen.vector import evaluate
from iron.ir import pattern
from iron.ir.dtypes import BF16

CLANG = "clang-22"
needs_host_tools = pytest.mark.skipif(
    not (shutil.which("aiecc") and shutil.which(CLANG)), reason=f"aiecc or {CLANG} is not on PATH"
)
SLOT = 512
"""Bytes for each operand, and for the result after them."""
DRIVER = """
#include <setjmp.h>
_Alignas(64) char operands[4096];
static int (*model)(int);
static jmp_buf stop;
void core(void);
void intrinsic(int number) { if (model(number)) longjmp(stop, 1); }
void start(int (*callback)(int)) { model = callback; if (!setjmp(stop)) core(); }
"""
_MATRICES = {
    28: (8, 4, 2, 0),
    29: (4, 8, 2, 0),
    35: (8, 8, 1, 0),
    42: (8, 2, 2, 0),
    46: (8, 4, 1, 0),
    52: (8, 8, 2, 0),
    53: (8, 8, 2, 1),
}
"""For a mode of the shuffle: rows, columns, bytes in an element, and which half of the result it gives."""


class Blocked(Exception):
    """The core waits for a lock that nothing will raise."""


def _bytes_of(kind):
    lanes, element = re.fullmatch(r"(?:<(\d+) x )?(\w+)>?", kind).groups()
    return int(lanes or 1) * (4 if element == "float" else int(element[1:]) // 8)


def _for_host(text, addresses):
    """The IR with buffers at their addresses in one memory, and the (name, operand sizes) of its intrinsics."""
    intrinsics = []

    def slot(n):
        return f"ptr getelementptr (i8, ptr @operands, i32 {SLOT * n})"

    def shim(match):
        result, name, kinds = match[1], match[2], [kind for kind in match[3].split(", ") if kind]
        if text.count(f"@model.{name}(") == 1:
            return ""
        intrinsics.append((name, [_bytes_of(kind) for kind in kinds]))
        lines = [f"store {kind} %a{n}, {slot(n)}, align 1" for n, kind in enumerate(kinds)]
        lines.append(f"call void @intrinsic(i32 {len(intrinsics) - 1})")
        lines += ["ret void"] if result == "void" else [f"%r = load {result}, {slot(7)}, align 1", f"ret {result} %r"]
        parameters = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(kinds))
        return f"define internal {result} @model.{name}({parameters}) noinline {{\n" + "\n".join(lines) + "\n}"

    def buffer(match):
        return f"@{match[1]} = internal alias i8, ptr getelementptr (i8, ptr @memory, i32 {addresses[match[1]]})"

    text = re.sub(r"^target .*|^attributes #\d+ = .*|(?<=\)) #\d+", "", text, flags=re.M)
    # The IR only ever moves a bfloat, which this machine's back end would convert.
    text = re.sub(r"\bbfloat\b", "i16", text).replace("0xR", "u0x")
    text = re.sub(r"@llvm\.aie2p?\.", "@model.", re.sub(r"@core_\d+_\d+", "@core", text))
    text = re.sub(r"^declare (.*) @model\.(\S+)\((.*)\)$", shim, text, flags=re.M)
    text = re.sub(r"^@(buf_\w+) = .*", buffer, text, flags=re.M)
    text += "@memory = global [65536 x i8] zeroinitializer, align 64\n"
    return text + "@operands = external global i8\ndeclare void @intrinsic(i32)\n", intrinsics


def _lanes(data, bits, signed):
    return data.view(f"{'i' if signed else 'u'}{int(bits) // 8}")


def _mask(flags):
    return np.packbits(flags, bitorder="little")


class Core:
    """The intrinsics, as AMD documents them. Each takes its operands as bytes, and scalars as integers."""

    def __init__(self, device):
        self.second = device.startswith("npu2")
        self.rounding, self.saturation = (1, 0) if self.second else (6, 9)
        # An earlier kernel left the core rounding down and saturating.
        self.modes = {self.rounding: 0, self.saturation: 1}
        self.patterns = {
            r"get.ctrl.reg": lambda register: np.int32(self.modes[register]),
            r"set.ctrl.reg": self.modes.__setitem__,
            r"ext.I32.I64": lambda x, n: x.view(np.int32)[n],
            r"vaddsub(\d+)": self.add_or_subtract,
            r"ext\.\D+(\d+)\..*": lambda bits, x, n: x[n * int(bits) // 8 :][: int(bits) // 8],
            r"set\.\D+(\d+)\.\D+\d+": lambda bits, x, n: np.roll(np.append(x, ~x), n * len(x)),
            r"concat\..*": lambda *parts: np.concatenate(parts),
            r"vbroadcast(\d+).I512": lambda bits, x: np.full(512 // int(bits), x).astype(f"u{int(bits) // 8}"),
            r"vextract.elem(\d+).I512": lambda bits, x, n, sign: _lanes(x, bits, sign)[n].astype(np.int32),
            r"vshift\..*": lambda a, b, _, n: np.append(a, b)[n : n + 64],
            r"vshuffle": self.shuffle,
            r"vlt(\d+)": lambda bits, a, b, sign: _mask(_lanes(a, bits, sign) < _lanes(b, bits, sign)),
            r"vmax.lt(\d+)": partial(self.extreme, np.maximum, np.less),
            r"vmin.ge(\d+)": partial(self.extreme, np.minimum, np.greater_equal),
            r"vsel(\d+)": self.select,
            r"unpack.*I16.I8": lambda x, sign: _lanes(x, 8, sign).astype(np.int16),
            r"unpack.*I8.I4": lambda x, sign: np.stack([_lanes(x, 8, sign) << 4 >> 4, _lanes(x, 8, sign) >> 4], 1),
            r"acc(\d+).v(\d+).I(\d+).ups": self.upshift,
            r"I(\d+).v(\d+).acc(\d+).srs": self.shift_round_saturate,
            r"v\d+bf16.to.v\d+accfloat": lambda x: x.view(BF16).astype(np.float32),
            r"v\d+accfloat.to.v\d+bf16": self.to_bfloat16,
            r"v64accfloat.to.v64bfp16ebs8": self.to_blocks,
            r"BFP576.*mac.conf": self.multiply_blocks,
            r".*?(add|sub)(?:.accfloat|.conf)": self.add,
            r".*?(mul|negmul|mac|msc)(?:16)?.conf": self.multiply,
        }

    def model(self, name):
        found = [partial(f, *m.groups()) for p, f in self.patterns.items() if (m := re.fullmatch(p, name))]
        assert found, f"no model of {name}"
        return found[0]

    def shuffle(self, a, b, mode):
        """A transpose of n x 2 elements, from mode 12 on of 2 x n, and later of other matrices."""
        if group := {38: (2, 2), 54: (16, 4), 55: (4, 1)}.get(mode):  # These reverse groups of lanes.
            return a.reshape(-1, *group)[:, ::-1].flatten()
        if mode in _MATRICES:
            *shape, half = _MATRICES[mode]
            return np.append(a, b).reshape(-1, *shape).transpose(0, 2, 1, 3).reshape(2, 64)[half]
        size = 1 << (mode // 2 if mode < 12 else 10 - mode // 2)
        both = np.append(a, b).reshape(*((-1, 2) if mode < 12 else (2, -1)), size)
        return both.transpose(1, 0, 2).reshape(2, 64)[mode % 2]

    def extreme(self, choose, compare, bits, a, b, sign):
        a, b = _lanes(a, bits, sign), _lanes(b, bits, sign)
        return np.append(choose(a, b).view(np.uint8), _mask(compare(a, b)))

    def select(self, bits, a, b, mask):
        flags = np.unpackbits(np.atleast_1d(mask if bits == "8" else np.int32(mask)).view(np.uint8), bitorder="little")
        return np.where(flags[: 512 // int(bits)], _lanes(b, bits, 0), _lanes(a, bits, 0))

    def add_or_subtract(self, bits, a, b, mask):
        a, b = _lanes(a, bits, 0), _lanes(b, bits, 0)
        return self.select(bits, a + b, a - b, mask)

    def _fit(self, values, dtype):
        limits = np.iinfo(dtype)
        return (values.clip(limits.min, limits.max) if self.modes[self.saturation] else values).astype(dtype)

    def upshift(self, wide, lanes, size, x, shift, sign):
        return self._fit(_lanes(x, int(size) // int(lanes), sign).astype(np.int64) << shift, f"i{int(wide) // 8}")

    def _round(self, values, shift):
        mode, half = self.modes[self.rounding], 1 << shift >> 1
        return values + {0: 0, 9: half, 12: half and half - 1 + (values >> shift & 1)}[mode] >> shift

    def shift_round_saturate(self, size, lanes, wide, x, shift, sign):
        rounded = self._round(_lanes(x, wide, True).astype(np.int64), shift)
        return self._fit(rounded, f"{'i' if sign else 'u'}{int(size) // int(lanes) // 8}")

    def to_bfloat16(self, x):
        bits = x.view(np.uint32).astype(np.int64)
        # Rounding down moves a negative number away from zero.
        away = np.where(bits >> 31 if self.modes[self.rounding] == 0 else 0, 0xFFFF, 0)
        return np.where(np.isnan(x.view(np.float32)), 0x7FC0, self._round(bits + away, 16)).astype(np.uint16)

    def to_blocks(self, x):
        assert self.modes[self.rounding] == 12
        rows = x.view(np.float32).reshape(8, 8)
        exponents = (rows.view(np.int32) >> 23 & 0xFF).max(axis=1)
        mantissas = np.rint(np.ldexp(rows, 133 - exponents[:, None])).clip(max=127).astype(np.int8)
        return np.append(mantissas.view(np.uint8), exponents.astype(np.uint8))

    def multiply_blocks(self, a, a_exponents, b, b_exponents, acc, control):
        assert control == 780
        left, right = (
            np.ldexp(mantissas.view(np.int8).reshape(8, 8).astype(np.float32), exponents.astype(int)[:, None] - 133)
            for mantissas, exponents in ((a, a_exponents), (b, b_exponents))
        )
        return evaluate.multiply_blocks(left, right, acc.view(np.float32))

    def add(self, verb, a, b, _):
        name = "add" if verb == "add" else "subtract"
        return evaluate.operate(name, [a.view(np.float32), b.view(np.float32)], np.dtype(np.float32), 16, None)

    def multiply(self, verb, a, b, *rest):
        *acc, control = rest
        floats, bits, lanewise = control >> 1 & 3 == 2, {1: 8, 3: 16}[control >> 3 & 3], control >> 5 & 7
        subtracts = verb in ("negmul", "msc")
        if floats:
            total = acc[0].view(np.float32) if acc else np.zeros(len(a) // 2 if self.second else 16, np.float32)
            a, b = a.view(BF16), b.view(BF16)
            if not lanewise:
                return evaluate.multiply(a, b, total, (4, 8, 4), subtracts)
            for x, y in zip(a.reshape(-1, len(total)), b.reshape(-1, len(total)), strict=True):
                total = evaluate.multiply(x, y, total, None, subtracts) if (x * y).any() else total
            return total
        rows, depth = 8 if self.second else 4, 8 if bits == 8 else 2
        a, b = (_lanes(x, bits, control >> sign & 1).astype(np.int64) for x, sign in ((a, 9), (b, 8)))
        product = a * b if lanewise else a[: rows * depth].reshape(rows, -1) @ b[: depth * 8].reshape(-1, 8)
        product = np.resize(product, 8 * rows) * (-1 if subtracts else 1)
        return (product + (acc[0].view(np.int32) if acc else 0)).astype(np.int32)


class Ports:
    """DMAs that move an object as soon as its lock lets them, and spoil each buffer that they have emptied."""

    def __init__(self, image, memory, inputs):
        self.image, self.memory = image, memory
        locks = [lock for port in image.ports for lock in (port.acquire, port.release)]
        self.locks = {lock.number: lock.initial for lock in locks}
        self.waiting = {port.fifo: deque(inputs.get(port.fifo, ())) for port in image.ports}
        self.moved = dict.fromkeys(self.waiting, 0)
        self.move()

    def move(self):
        for number, port in enumerate(self.image.ports):
            buffer = next(buffer for buffer in self.image.kernel.buffers if buffer.port == number)
            order = pattern.addresses(buffer.layout.logical_order(buffer.shape)) if buffer.layout else slice(None)
            produces, queue = self.image.kernel.produces[number], self.waiting[port.fifo]
            while self.locks[port.release.number] and (produces or queue):
                slot = port.slots[(port.first + self.moved[port.fifo]) % len(port.slots)]
                stored = self.memory[slot.address :][: buffer.nbytes]
                if produces:
                    queue.append(stored.view(buffer.dtype)[order].reshape(buffer.shape).copy())
                    stored[:] = 0x5B
                else:
                    stored.view(buffer.dtype)[order] = queue.popleft().ravel()
                self.moved[port.fifo] += 1
                self.locks[port.release.number] -= 1
                self.locks[port.acquire.number] += 1

    def acquire(self, lock, value):
        assert value < 0
        if self.locks[lock % 16] < -value:
            raise Blocked
        self.locks[lock % 16] += value

    def release(self, lock, value):
        self.locks[lock % 16] += value
        self.move()


def _loaded(image, memory):
    """A core's memory as the configuration leaves it: rubbish, but for initial contents."""
    memory[:] = np.random.default_rng(0).integers(0, 256, len(memory))
    for storage in (storage for storage in image.storage.values() if storage.init):
        memory[storage.address :][: len(storage.init)] = np.frombuffer(storage.init, np.uint8)
    return memory


def run_on_host(program, inputs, directory, files=None):
    """Feeds objects to the only core, by FIFO name, until it stops. Returns the objects that it made."""
    files = files or program.aiecc_inputs
    for name, contents in files.items():
        (directory / name).write_bytes(contents)
    tool(directory, "aiecc", "--no-progress", "--output-dir=o", "--get=peano-linked_{0}.ll", "aie.mlir")
    (source,) = directory.glob("o/peano-linked_*.ll")
    addresses = {name: at for at, name in re.findall(r'address = (\d+) : i32, sym_name = "(\w+)"', program.mlir)}
    text, intrinsics = _for_host(source.read_text(), addresses)
    (directory / "core.ll").write_text(text)
    (directory / "driver.c").write_text(DRIVER)
    tool(directory, CLANG, "-O1", "-w", "-shared", "-fPIC", "core.ll", "driver.c", "-o", "core.so")

    library = ctypes.CDLL(str(directory / "core.so"))
    memory, operands = (
        np.ctypeslib.as_array((ctypes.c_uint8 * size).in_dll(library, name))
        for name, size in (("memory", 65536), ("operands", 8 * SLOT))
    )
    (image,) = program.design.cores.values()
    _loaded(image, memory)
    core, ports, errors = Core(program.device), Ports(image, memory, inputs), []

    def gather(half, addresses):
        offsets = (addresses.view(np.uint32) - np.uint32(memory.ctypes.data % 2**32)).reshape(2, 4)[int(half == "hi")]
        return evaluate.gather(memory, offsets, 32 if core.second else 16)

    core.patterns |= {"acquire": ports.acquire, "release": ports.release, r"load.4x16.(lo|hi)": gather}
    models, modes = [core.model(name) for name, _ in intrinsics], dict(core.modes)

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)
    def call(number):
        args = [operands[SLOT * n :][:size] for n, size in enumerate(intrinsics[number][1])]
        try:
            result = models[number](*(int(arg.view(np.int32)[0]) if len(arg) == 4 else arg for arg in args))
            if result is not None:
                data = np.frombuffer(result.tobytes(), np.uint8)
                operands[7 * SLOT :][: len(data)] = data
        except Exception as error:
            errors.append(error)
        return len(errors)

    with np.errstate(all="ignore"):
        library.start(call)
    if errors and not isinstance(errors[0], Blocked):
        raise errors[0]
    assert core.modes == modes or "kernels.ll" not in files
    return {port.fifo: np.array(ports.waiting[port.fifo]) for port in image.ports}


class _Evaluated(evaluate.ProgramEnvironment):
    def __init__(self, functions, image, inputs):
        super().__init__(functions)
        self.symbols, self.memory = symbols(image), _loaded(image, np.empty(65536, np.uint8))
        self.ports = Ports(image, self.memory, inputs)

    def buffer(self, symbol):
        storage = self.symbols[symbol]
        return self.memory[storage.address :][: -(-storage.nbytes // 32) * 32]

    def perform(self, instruction):
        number = self.symbols[instruction.lock].number
        if instruction.action == "acquire":
            self.ports.acquire(number, -instruction.count)
        else:
            self.ports.release(number, instruction.count)


def evaluate_core(program, inputs):
    """The same, by the definition of the core's typed program."""
    ((name, image),) = program.design.cores.items()
    typed = program.lowered.cores[name].program
    outside = _Evaluated(typed.functions, image, inputs)
    with suppress(Blocked):
        evaluate.run(typed.main, [], [], outside)
    return {port.fifo: np.array(outside.ports.waiting[port.fifo]) for port in image.ports}
