"""The object files that cores link with, which Peano compiles."""

import tempfile
from functools import partial
from pathlib import Path

from iron.emit.cores import functions_of
from iron.ir.kernel import External, externals
from iron.ir.physical import PhysicalDesign
from iron.toolchain import tools
from iron.toolchain.cache import cached
from iron.toolchain.failures import excerpt

_TARGETS = {"npu1": "aie2-none-unknown-elf", "npu2": "aie2p-none-unknown-elf"}
# The second definition keeps aie_api from including a header that only Vitis has.
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-D__AIE_API_AIE_ADF_HPP__")
_QUIET = ("-Wno-parentheses", "-Wno-attributes", "-Wno-macro-redefined", "-Wno-empty-body")


def declarations(design: PhysicalDesign) -> dict[str, External]:
    return {function.name: function for core in design.cores.values() for function in externals(core.kernel)}


def kernel_objects(design: PhysicalDesign) -> dict[str, bytes]:
    """The object files that the MLIR names."""
    declared, target = declarations(design), _TARGETS[design.graph.device.generation.name]
    functions = functions_of(core.kernel for core in design.cores.values())
    sources = {function.object: declared[function.name] for function in functions if function.name in declared}
    return {name: _object(function, target) for name, function in sources.items()}


def _object(function: External, target: str) -> bytes:
    source = Path(function.source)
    if not source.is_file():
        hint = "a relative path starts at the file that declares the kernel"
        raise tools.ToolError(
            f"kernel {function.name!r} is in {source}, and there is no such file", function.loc, (), hint
        )
    if source.suffix == ".o":
        return source.read_bytes()
    compiler = tools.peano()
    flags = [f"--target={target}", *_FLAGS, *_QUIET, f"-I{tools.aie_headers()}", *function.flags]

    def compile_to(mode: str, name: str, directory: Path) -> None:
        succeeded, output = tools.run([compiler, *flags, mode, source, "-o", directory / name], source.parent)
        if not succeeded:
            raise tools.ToolError(f"Peano cannot compile kernel {function.name!r}", function.loc, excerpt(output))

    # The preprocessed text holds every header that the source reads, wherever it is found.
    with tempfile.TemporaryDirectory(prefix="iron-") as scratch:
        compile_to("-E", "kernel.ii", Path(scratch))
        inputs = {"kernel.ii": Path(scratch, "kernel.ii").read_bytes()}
    settings = flags, tools.version(compiler), tools.stamp(compiler)
    return cached(inputs, settings, ["kernel.o"], partial(compile_to, "-c", "kernel.o"))["kernel.o"].read_bytes()
