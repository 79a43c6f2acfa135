"""The way into the back end: a core's program in, its code and its exact needs out.

The code is made before memory is allocated. Addresses of buffers and numbers of locks are filled in last, by `link`,
and change neither its size nor its cycles. So all cores with one program share one compilation.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping
from functools import cache, cached_property
from itertools import accumulate

from msgspec.structs import replace

from iron.codegen.machine import cycles
from iron.codegen.machine.cache import routine_of
from iron.codegen.machine.objects.linking import STATICS, LinkedObjects
from iron.codegen.machine.objects.stack import FunctionFrame, StackUse, stack_uses
from iron.codegen.machine.routine import Routine
from iron.codegen.machine.style import Style
from iron.codegen.machine.symbols import Fixup, LinkValue
from iron.device.isa import Instruction, instruction_set
from iron.device.isa.bundles import DELAY_SLOTS
from iron.device.tiles import Architecture, Generation
from iron.formats.core_elf import Text
from iron.ir.program import CoreProgram, Function

__all__ = ["MAIN", "CoreCode", "Style", "compile_core", "compile_function", "jump_to"]

MAIN = "main"
KERNELS = "kernels"
"""The routine that holds all of a core's C++."""


class CoreCode:
    """The routines of one core, one after another. Main is at address 0, and begins with the start-up code."""

    def __init__(self, routines: Mapping[str, Routine], objects: LinkedObjects | None = None) -> None:
        if objects:
            routines = {**routines, KERNELS: objects.routine}
        self.routines, self.objects = routines, objects
        sizes = [routine.size for routine in routines.values()]
        self.addresses = dict(zip(routines, accumulate(sizes, initial=0), strict=False))
        self.size = sum(sizes)
        """In bytes. It may be more than a core holds."""
        self.stack = next(iter(routines.values())).stack
        """The bytes at the start of the core's own memory that the deepest chain of our own routines takes."""

    def moved(self, addresses: Mapping[str, int]) -> "CoreCode":
        """The same code with its routines at other addresses, for a core that holds several programs."""
        moved = CoreCode(self.routines, self.objects)
        moved.addresses = dict(addresses)
        return moved

    def entry_of(self, kernel: str) -> int:
        """The address of a C++ kernel that is linked in."""
        return self.addresses[KERNELS] + self.routines[KERNELS].labels[kernel]

    def stack_of(self, kernel: str) -> StackUse:
        """What a call of a C++ kernel that is linked in needs."""
        unnamed = StackUse((), f"its object does not say where {kernel} ends")
        return self._stack_uses.get(self.entry_of(kernel), unnamed)

    def static_data(self, address: int) -> bytes:
        """What the buffer of the C++ kernels' static data starts as, if the core sees it at this address."""
        assert self.objects
        data = bytearray(self.objects.data)
        for relocation in self.objects.data_relocations:
            symbol = relocation.symbol
            relocation.apply(data, 0, address if symbol.name == STATICS else self._address_of(symbol, KERNELS))
        return bytes(data)

    def link(self, symbols: Mapping[str, int]) -> bytes:
        """The program, given the addresses of buffers and the numbers of locks for this core."""
        code = bytearray(self._with_jumps)
        for start, relocation in self._open_relocations:
            relocation.apply(code, start, symbols[relocation.symbol.name])
        return bytes(code)

    def assembly(self, symbols: Mapping[str, int]) -> str:
        """The linked program in Peano's syntax, a bundle to a line. Its fillers give each bundle its size."""
        externals = {each.symbol.name: 0 for _, each in self._open_relocations if each.symbol.kind == "external"}
        code = self.link({**externals, **symbols})
        return "".join(f"{line}\n" for name in self.routines for line in self._listing(name, code))

    def source_at(self, address: int) -> int | None:
        """The `source` of the last lock operation, call or stop at or before an address, in the same routine."""
        name = max((name for name, start in self.addresses.items() if start <= address), key=self.addresses.__getitem__)
        sources = self.routines[name].sources
        before = bisect_right(sources, address - self.addresses[name], key=lambda entry: entry[0])
        return sources[max(before - 1, 0)][1] if sources else None

    @cached_property
    def _with_jumps(self) -> bytes:
        code = bytearray(max(self.addresses[name] + routine.size for name, routine in self.routines.items()))
        for name, routine in self.routines.items():
            code[self.addresses[name] : self.addresses[name] + routine.size] = routine.code
            for relocation in routine.relocations:
                if self._is_in_the_code(relocation.symbol):
                    relocation.apply(code, self.addresses[name], self._address_of(relocation.symbol, name))
        return bytes(code)

    def _is_in_the_code(self, symbol: LinkValue) -> bool:
        return symbol.kind in ("label", "function") or (symbol.kind == "external" and self.objects is not None)

    def _address_of(self, symbol: LinkValue, routine: str) -> int:
        """Of a place in the code, which `routine` names."""
        if symbol.kind == "label":
            return self.addresses[routine] + self.routines[routine].labels[symbol.name]
        return self.addresses[symbol.name] if symbol.kind == "function" else self.entry_of(symbol.name)

    @cached_property
    def _stack_uses(self) -> Mapping[int, StackUse]:
        assert self.objects
        start, routine = self.addresses[KERNELS], self.objects.routine
        functions = [symbol._replace(value=start + symbol.value) for symbol in self.objects.functions]
        text = Text(KERNELS, start, self._with_jumps[start:], functions)
        ours = {
            self.addresses[name]: StackUse(
                (FunctionFrame(name, self.routines[name].stack, frozenset(), frozenset(), None),)
            )
            for name in self.objects.runtime
        }
        return stack_uses(instruction_set(routine.architecture), [text], ours)

    @cached_property
    def _open_relocations(self) -> list[tuple[int, Fixup]]:
        return [
            (self.addresses[name], relocation)
            for name, routine in self.routines.items()
            for relocation in routine.relocations
            if not self._is_in_the_code(relocation.symbol)
        ]

    def _listing(self, name: str, code: bytes) -> Iterator[str]:
        routine, start = self.routines[name], self.addresses[name]
        isa = instruction_set(routine.architecture)
        jumps = {}
        for relocation in routine.relocations:
            symbol = relocation.symbol
            if symbol.kind in ("label", "function", "external"):
                text = f".L{name}.{symbol.name}" if symbol.kind == "label" else symbol.name
                jumps[relocation.bundle, relocation.slot] = text
        labels: dict[int, list[str]] = {0: [name]}
        for label, offset in routine.labels.items():
            labels.setdefault(offset, []).append(f".L{name}.{label}")
        for bundle in isa.decode(code[start : start + routine.size]):
            yield from (f"{label}:" for label in labels.get(bundle.address, ()))
            texts = [each.text(jumps.get((bundle.address, each.opcode.slot))) for each in bundle.instructions]
            yield f"    {'; '.join(texts) or 'nop'}"


@cache
def jump_to(address: int, architecture: Architecture) -> bytes:
    """One line of program memory: a jump, and its delay slots."""
    isa = instruction_set(architecture)
    jump = next(each for opcode in isa.families["j"] if (each := Instruction(opcode, (address,))).word() is not None)
    bundles = [[jump], *[[]] * DELAY_SLOTS]
    return b"".join(isa.encode(isa.filled(bundle, isa.sizes(bundle)[0])) for bundle in bundles)


def compile_function(function: Function, generation: Generation, style: Style) -> Routine:
    """One function other than main. Its `stack` and `cycles` leave out whatever it calls."""
    return routine_of(function, generation.architecture, style, False)


def compile_core(
    program: CoreProgram,
    generation: Generation,
    style: Style,
    objects: LinkedObjects | None = None,
    favoured: Collection[str] = (),
) -> CoreCode:
    """Compile main and all that it calls. Without `objects`, the addresses of C++ kernels are left open.

    The `favoured` functions are not made compact, whatever the style says.
    """
    routines: dict[str, Routine] = {}

    def complete(name: str) -> Routine:
        """With the stack and the cycles of its callees."""
        if name not in routines:
            function = program.main if name == MAIN else program.functions[name]
            own_style = style._replace(compact=False) if name in favoured else style
            routine = routine_of(function, generation.architecture, own_style, name == MAIN)
            calls = [step for step, _ in cycles.walk(routine.timeline) if isinstance(step, cycles.Called)]
            callees = {call.function: complete(call.function) for call in calls if not call.external}
            deepest = max((callee.stack for callee in callees.values()), default=0)
            total = cycles.total_cycles(routine.timeline, {each: callee.cycles for each, callee in callees.items()})
            routines[name] = replace(routine, stack=routine.frame + deepest, cycles=total)
        return routines[name]

    for name in objects.runtime if objects else ():
        complete(name)
    return CoreCode({MAIN: complete(MAIN)} | routines, objects)
