"""Giving a design's C++ kernels their object files, so that they become part of our own cores.

Where that cannot be done, because Peano is not installed or a kernel needs more than our linker does, each kernel
is told why. The design then still compiles and simulates with its twins, and its image is left to aiecc.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from iron.codegen.machine.objects.linking import NotLinkable, definition, link_objects, read_object
from iron.device.tiles import Generation
from iron.formats import core_elf
from iron.formats.txn import FormatError
from iron.ir.diagnostics import DesignError, listed
from iron.ir.graph import Graph
from iron.ir.kernel import Buffer, Call, External, Kernel, Role, Stmt, externals, map_statements
from iron.toolchain.kernels import object_file
from iron.toolchain.tools import MissingTool

_MOST_NAMED = 12


def with_distinct_names(graph: Graph) -> Graph:
    """One function that is built in several ways, as for several sizes, gets a name for each build but the first."""
    builds: dict[tuple[str, str], list[object]] = {}

    def renamed(function: External) -> External:
        known, build = builds.setdefault((function.name, function.source), []), (function.text, function.flags)
        if build not in known:
            known.append(build)
        if known[0] == build:
            return function
        name = f"{function.name}_build{known.index(build) + 1}"
        return replace(function, name=name, flags=(*function.flags, f"-D{function.name}={name}"))

    return _with_functions(graph, {function: renamed(function) for function in graph.externals})


def with_objects(graph: Graph) -> Graph:
    """Every kernel gets its object and every core its static data; or else every kernel gets an obstacle."""
    try:
        generation = graph.device.generation
        found = {each: replace(each, object_file=_checked_object(each, generation)) for each in graph.externals}
        return _with_functions(graph, found).with_kernels(lambda core: _with_statics(core.kernel))
    except NotLinkable as error:
        obstacle = f"kernel {error.function.name!r} cannot be linked without aiecc, since {error.reason}"
        return _with_functions(graph, {each: replace(each, obstacle=obstacle) for each in graph.externals})


def _checked_object(function: External, generation: Generation) -> bytes:
    if function.text is None and not Path(function.source).is_file():
        raise NotLinkable(function, f"there is no file {function.source}")
    try:
        data = object_file(function, generation)
        file = read_object(data)
    except MissingTool as error:
        raise NotLinkable(function, error.message) from None
    except FormatError as error:
        raise NotLinkable(function, f"its object cannot be read: {error}") from None
    source = Path(function.source).name
    if (architecture := core_elf.architecture(file)) != generation.architecture:
        raise DesignError(
            f"{source} is compiled for {architecture}, but {generation.name} has {generation.architecture} cores",
            function.loc,
            hint=f"compile it with --target={generation.architecture}-none-unknown-elf, or give its C++ source",
        )
    if not ((entry := definition(file, function.name)) and entry.is_function):
        names = [symbol.name for symbol in file.symbols() if symbol.is_function and symbol.is_global]
        raise DesignError(
            f"{source} has no function {function.name!r}",
            function.loc,
            [(None, f"it has {listed(names[:_MOST_NAMED])}")] if names else [],
            'a kernel must be declared extern "C"',
        )
    return data


def _with_statics(kernel: Kernel) -> Kernel:
    if not (functions := tuple(externals(kernel))) or not (objects := link_objects(functions)).data:
        return kernel
    role = Role.LOCAL if objects.has_variables else Role.CONSTANT
    buffer = Buffer(role, (len(objects.data),), np.dtype(np.uint8), functions[0].loc, init=objects.data)
    return replace(kernel, buffers=(*kernel.buffers, buffer), statics=len(kernel.buffers))


def _with_functions(graph: Graph, functions: Mapping[External, External]) -> Graph:
    def redirect(stmt: Stmt) -> Stmt:
        return replace(stmt, function=functions[stmt.function]) if isinstance(stmt, Call) else stmt

    def changed(kernel: Kernel) -> Kernel:
        return replace(kernel, body=map_statements(kernel.body, redirect)) if externals(kernel) else kernel

    return graph.with_kernels(lambda core: changed(core.kernel))
