"""Compiles LLVM functions for the host with llvmlite, and runs lists of micro-operations.

A function is compiled once for each process, whichever programs use it. Its object code is also kept on disk.
"""

import ctypes
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from iron.ir.cache import cache_directory
from iron.sim.vliw.native.state import CoreState

_DRIVER = f"""
define void @function(ptr %state) nounwind {{
entry:
  %cursor = getelementptr i8, ptr %state, i64 {CoreState.cursor.offset}
  %first = load ptr, ptr %cursor
  br label %step
step:
  %self = phi ptr [%first, %entry], [%next, %step]
  %function = load ptr, ptr %self
  %next = call ptr %function(ptr %state, ptr %self)
  %stopped = icmp eq ptr %next, null
  br i1 %stopped, label %exit, label %step
exit:
  ret void
}}
"""


class NativeFunction:
    """An LLVM definition of `@function`, and the address of its code once `compile_waiting` has been called."""

    __slots__ = ("address", "name", "text")

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text, self.address = name, text.replace("@function", f"@{name}"), 0


class _Compiler:
    """LLVM takes longer to start on a module than to compile a stage, so functions wait and are compiled together.

    On disk, a file for each function names the object file that holds it.
    """

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self._machine = target.create_target_machine(cpu, features, opt=1, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)
        self._host = f"{llvmlite.__version__} {self._machine.triple} {cpu} {features}"
        self._functions: dict[str, NativeFunction] = {}
        self._waiting: list[NativeFunction] = []
        self._loaded: set[str] = set()

    def declare(self, text: str) -> NativeFunction:
        name = "f" + _digest((self._host + text).encode())
        if name not in self._functions:
            self._functions[name] = NativeFunction(name, text)
            self._waiting.append(self._functions[name])
        return self._functions[name]

    def compile_waiting(self) -> None:
        if not self._waiting:
            return
        folder = cache_directory() / "simulator"
        if missing := [function for function in self._waiting if not self._recall(folder, function)]:
            code = self._compile("".join(function.text for function in missing))
            self._load(code)
            with suppress(OSError):  # A cache that cannot be written costs only time.
                _keep(folder, code, missing)
        for function in self._waiting:
            function.address = self._engine.get_function_address(function.name)
        self._waiting.clear()

    def _compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        return bytes(self._machine.emit_object(module))

    def _load(self, code: bytes) -> None:
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self._loaded.add(_digest(code))

    def _recall(self, folder: Path, function: NativeFunction) -> bool:
        """Load a function from disk. An object file is named by its digest, so one that is damaged is passed over."""
        try:
            digest = (folder / function.name).read_bytes().hex()
            if digest not in self._loaded and _digest(code := (folder / digest).read_bytes()) == digest:
                self._load(code)
        except OSError:
            return False
        return bool(self._engine.get_function_address(function.name))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _keep(folder: Path, code: bytes, functions: list[NativeFunction]) -> None:
    digest = _digest(code)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / digest).write_bytes(code)
    for function in functions:
        (folder / function.name).write_bytes(bytes.fromhex(digest))


_compiler = cache(_Compiler)


def declare(text: str) -> NativeFunction:
    """The native function for some LLVM IR. It can be called only after `compile_waiting`."""
    return _compiler().declare(text)


def compile_waiting() -> None:
    """Compile together all the functions that have been declared and have no code yet."""
    _compiler().compile_waiting()


def compiled(text: str) -> int:
    """The address of the host's code for a definition of `@function`."""
    function = declare(text)
    compile_waiting()
    return function.address


@cache
def driver() -> Callable[[int], None]:
    """Given the address of a `CoreState`, runs micro-operations from its cursor until one of them stops."""
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled(_DRIVER))
