"""The cores' own machine code at their addresses: as bytes for the image, as a listing, and as an account of it."""

from collections import defaultdict
from collections.abc import Mapping
from types import SimpleNamespace as Row

from iron.codegen.cores import CompiledCore
from iron.codegen.main_function import function_names, symbols
from iron.device.tiles import PROGRAM_BYTES, Coord, core_address, core_lock
from iron.emit.text import one_line, render
from iron.ir.kernel import externals
from iron.ir.physical import CoreImage, Lock, PhysicalDesign, Storage

LISTING_FILE = "kernels.aie2.s"
Cores = Mapping[str, CompiledCore]


def symbol_values(core: CoreImage) -> dict[str, int]:
    """The address of each buffer and the number of each lock, as the core sees them."""
    values = {}
    for symbol, thing in symbols(core).items():
        if isinstance(thing, Storage):
            values[symbol] = core_address(core.tile, thing.tile, thing.address)
        elif isinstance(thing, Lock):
            values[symbol] = core_lock(core.tile, thing.tile, thing.number)
    return values


def linked_programs(design: PhysicalDesign, cores: Cores) -> dict[Coord, bytes]:
    """What each core's program memory holds."""
    return {core.tile: cores[name].code.link(symbol_values(core)) for name, core in design.cores.items()}


def _sharing(design: PhysicalDesign, cores: Cores) -> dict[CompiledCore, list[CoreImage]]:
    groups = defaultdict(list)
    for name, core in design.cores.items():
        groups[cores[name]].append(core)
    return groups


def listing(design: PhysicalDesign, cores: Cores) -> str:
    """Each distinct program, with the addresses of the first core that runs it."""
    programs = [
        Row(
            title=one_line(f"Core {first.name!r} at {first.tile}"),
            others=len(others),
            text=compiled.code.assembly(symbol_values(first)),
        )
        for compiled, (first, *others) in _sharing(design, cores).items()
    ]
    return render("kernels.s.j2", programs=programs)


def scalar_statements(cores: Cores) -> list[str]:
    """Each statement that runs one element at a time or misses the matrix unit, with its line and the reason."""
    return list(dict.fromkeys(each for compiled in cores.values() for each in compiled.program.plan.remarks.values()))


def explain_cores(design: PhysicalDesign, cores: Cores, is_in_image: bool) -> str:
    """Each program's size and stack; and for each loop its initiation interval, what limits that, and its bundles."""
    if not cores:
        return ""
    programs, routines = [], {}
    for compiled, (first, *others) in _sharing(design, cores).items():
        code, plan = compiled.code, compiled.program.plan
        programs.append(Row(name=first.name, others=len(others), code=code, externals=externals(first.kernel)))
        for function, name in function_names(plan).items():
            if name in code.routines:
                routines[plan.origins[function], function] = code.routines[name]
    statements = [Row(loc=loc, routine=routine) for (loc, _), routine in routines.items()]
    return render(
        "explain_kernels.txt.j2", programs=programs, statements=statements, capacity=PROGRAM_BYTES, chosen=is_in_image
    )
