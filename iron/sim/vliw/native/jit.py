"""Compiles LLVM functions for the host with llvmlite, and runs lists of micro-operations.

A function is compiled once for each process, whichever programs use it. Its object code is also kept on disk.
"""

import ctypes
import hashlib
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from iron.ir.cache import cache_directory
from iron.sim.vliw.native.state import State

_DRIVER = f"""
define void @function(ptr %state) nounwind {{
entry:
  %cursor = getelementptr i8, ptr %state, i64 {State.cursor.offset}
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


class _Compiler:
    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self._machine = target.create_target_machine(cpu, features, opt=1, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine)
        self._host = f"{llvmlite.__version__} {self._machine.triple} {cpu} {features}"
        self._addresses: dict[str, int] = {}
        self._lock = threading.Lock()

    def address(self, text: str) -> int:
        name = "f" + hashlib.sha256((self._host + text).encode()).hexdigest()
        with self._lock:
            if name not in self._addresses:
                path = cache_directory() / "simulator" / name
                code = _recall(path) or _keep(path, self._compile(text.replace("@function", f"@{name}")))
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[name] = self._engine.get_function_address(name)
            return self._addresses[name]

    def _compile(self, text: str) -> bytes:
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
        module.verify()
        return bytes(self._machine.emit_object(module))


def _recall(path: Path) -> bytes | None:
    """None unless the file is there and whole."""
    with suppress(OSError):
        data = path.read_bytes()
        digest, code = data[:32], data[32:]
        if hashlib.sha256(code).digest() == digest:
            return code
    return None


def _keep(path: Path, code: bytes) -> bytes:
    """A cache that cannot be written costs only time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
    return code


_compiler = cache(_Compiler)


def compiled(text: str) -> int:
    """The address of the host's code for an LLVM module that defines `@function`."""
    return _compiler().address(text)


@cache
def driver() -> Callable[[int], None]:
    """Given the address of a `State`, runs micro-operations from its cursor until one of them stops.

    It keeps Python's lock, since all the cores of a process share their translations.
    """
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(compiled(_DRIVER))
