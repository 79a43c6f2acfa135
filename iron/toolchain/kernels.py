"""The object files that cores link with, which Peano compiles."""

import tempfile
from functools import partial
from pathlib import Path

from iron.device.tiles import Generation
from iron.emit.core_texts import functions_of
from iron.ir.kernel import External, externals
from iron.ir.physical import PhysicalDesign
from iron.toolchain import tools
from iron.toolchain.cache import cached
from iron.toolchain.failures import excerpt

# The second definition keeps aie_api from including a header that only Vitis has.
_FLAGS = ("-std=c++20", "-O2", "-DNDEBUG", "-D__AIE_API_AIE_ADF_HPP__")
_QUIET = ("-Wno-parentheses", "-Wno-attributes", "-Wno-macro-redefined", "-Wno-empty-body")


def declarations(design: PhysicalDesign) -> dict[str, External]:
    """The C++ kernels that a design calls, by name."""
    return {function.name: function for core in design.cores.values() for function in externals(core.kernel)}


def kernel_objects(design: PhysicalDesign) -> dict[str, bytes]:
    """The object files that the MLIR names."""
    declared, generation = declarations(design), design.graph.device.generation
    functions = functions_of(core.kernel for core in design.cores.values())
    sources = {function.object: declared[function.name] for function in functions if function.name in declared}
    return {name: object_file(function, generation) for name, function in sources.items()}


def object_file(function: External, generation: Generation) -> bytes:
    """What Peano makes of a kernel's source, or the object itself if that was given."""
    source = Path(function.source)
    if function.text is None and not source.is_file():
        hint = "a relative path starts at the file that declares the kernel"
        raise tools.ToolError(
            f"kernel {function.name!r} is in {source}, and there is no such file", function.loc, (), hint
        )
    if source.suffix == ".o":
        return source.read_bytes()
    compiler, headers = tools.peano(), tools.aie_headers()
    flags = [f"--target={generation.architecture}-none-unknown-elf", *_FLAGS, *_QUIET]
    flags += [f"-I{headers}", *function.flags] if headers else function.flags
    # C++ that was given as a string comes on standard input, so its includes start at the working directory.
    reading: list[str | Path] = [source] if function.text is None else ["-x", "c++", "-"]

    def compile_to(mode: str, name: str, directory: Path) -> None:
        command: list[str | Path] = [compiler, *flags, mode, *reading, "-o", directory / name]
        succeeded, output = tools.run(command, source.parent, function.text or "")
        if not succeeded:
            raise tools.ToolError(f"Peano cannot compile kernel {function.name!r}", function.loc, excerpt(output))

    # The preprocessed text holds every header that the source reads, wherever it is found.
    with tempfile.TemporaryDirectory(prefix="iron-") as scratch:
        compile_to("-E", "kernel.ii", Path(scratch))
        inputs = {"kernel.ii": Path(scratch, "kernel.ii").read_bytes()}
    settings = flags, tools.version(compiler), tools.stamp(compiler)
    return cached(inputs, settings, ["kernel.o"], partial(compile_to, "-c", "kernel.o"))["kernel.o"].read_bytes()
