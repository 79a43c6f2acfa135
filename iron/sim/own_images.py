"""Our own image on the instruction simulator, with whatever goes wrong in a core told by the user's lines."""

from collections.abc import Mapping, Sequence

from iron.codegen.cores import CompiledCore
from iron.codegen.machine.core import KERNELS
from iron.codegen.main_function import function_names
from iron.device.tiles import PROGRAM_BYTES, Coord
from iron.emit.image import image_pdi
from iron.emit.machine_code import symbol_values
from iron.formats import image, txn
from iron.ir.diagnostics import Loc, Note, SimulationError
from iron.ir.kernel import Acquire, Release, Require, Stmt, externals, walk
from iron.ir.physical import CoreImage, PhysicalDesign
from iron.sim.hangs import core_notes
from iron.sim.image_machine import ImageMachine
from iron.sim.vliw.actor import CoreActor
from iron.sim.vliw.errors import CoreFault


class OwnImageMachine(ImageMachine):
    """Holds the code to a compiler's rules. A core that is not chosen, or has no whole code, runs in NumPy."""

    def __init__(
        self,
        design: PhysicalDesign,
        compiled: Mapping[str, CompiledCore],
        chosen: Sequence[CoreImage],
        seed: int | None,
        pdi: bytes | None = None,
    ) -> None:
        """Without a `pdi`, it makes that of the design."""
        cores, on_instructions = design.cores.values(), _with_cascades(design, chosen)
        others = [core for core in cores if core not in on_instructions or not _has_code(core, compiled[core.name])]
        self._in_numpy = _with_cascades(design, others)
        self._images = {core.tile: core for core in design.cores.values() if core not in self._in_numpy}
        self._compiled = {tile: compiled[core.name] for tile, core in self._images.items()}
        self._resting: dict[Coord, Stmt | None] = {}
        programs = {tile: self._compiled[tile].code.link(symbol_values(core)) for tile, core in self._images.items()}
        device = design.graph.device
        loaded = image.read(pdi or image_pdi(design, programs))._replace(columns=device.columns)
        super().__init__(loaded, device.generation, design, seed, strict=True, most_cycles=None)

    def _start(self, configuration: Sequence[txn.Op]) -> None:
        super()._start(configuration)
        self._run_in_numpy(self._in_numpy)
        self._resting = {tile: self._statement(actor) for tile, actor in self.running.items()}

    def _is_strict(self, tile: Coord) -> bool:
        """Peano's code may rely on more than ours does, such as reading past the end of a buffer."""
        return self._compiled[tile].code.objects is None

    def unfinished_cores(self) -> list[str]:
        """A core that loops runs on into its next body, so it has finished when it waits where it first waited."""
        unfinished = [self._images[tile].name for tile, actor in self.running.items() if not self._rests(actor)]
        return unfinished + super().unfinished_cores()

    def _rests(self, actor: CoreActor) -> bool:
        if not self._images[actor.tile].loops:
            return actor.core.is_done
        return actor.core.is_waiting and self._statement(actor) is self._resting[actor.tile]

    def _core_notes(self) -> list[Note]:
        return [*(self._note(actor) for actor in self.running.values()), *core_notes(self.cores)]

    def _note(self, actor: CoreActor) -> Note:
        core, stmt = self._images[actor.tile], self._statement(actor)
        if not (actor.core.is_waiting and isinstance(stmt, Acquire | Release)):
            return core.loc, actor.situation()
        what = "room in" if core.kernel.produces[stmt.port] else "an object of"
        return stmt.loc, f"{actor} waits for {what} {core.ports[stmt.port].fifo!r}"

    def _count_turn(self, actor: CoreActor, cycles: int) -> None:
        if actor.core.is_done and isinstance(guard := self._statement(actor), Require):
            raise SimulationError(f"in {actor}, {guard.general_complaint}", guard.loc)
        super()._count_turn(actor, cycles)

    def _explain(self, fault: CoreFault) -> SimulationError:
        code = self._compiled[fault.tile].code
        if code.objects and 0 <= fault.address - code.addresses[KERNELS] < code.routines[KERNELS].size:
            offset = fault.address - code.addresses[KERNELS]
            inside = [each.name for each in code.objects.functions if 0 <= offset - each.value < each.size]
            notes = [(None, f"that is in the C++ function {name}") for name in inside]
            return SimulationError(str(fault), self._images[fault.tile].loc, notes)
        hint = "this is a fault in iron's code generator; backend='sim' does not use that code"
        return SimulationError(str(fault), self._line(fault.tile, fault.address), hint=hint)

    def _statement(self, actor: CoreActor) -> Stmt | None:
        """The lock operation, call or guard at which a core stands."""
        position = self._compiled[actor.tile].code.source_at(actor.core.pc)
        return None if position is None else list(walk(self._images[actor.tile].kernel.body))[position]

    def _line(self, tile: Coord, address: int) -> Loc:
        """Of the statement whose function holds an address, or else of the core."""
        code, plan = self._compiled[tile].code, self._compiled[tile].program.plan
        for function, name in function_names(plan).items():
            if name in code.routines and 0 <= address - code.addresses[name] < code.routines[name].size:
                return plan.origins[function]
        return self._images[tile].loc


def _has_code(core: CoreImage, compiled: CompiledCore) -> bool:
    """Not if it calls C++ that is left to aiecc, or if only Peano's code fits in it."""
    if externals(core.kernel) and not compiled.code.objects:
        return False
    return compiled.code.size <= PROGRAM_BYTES and compiled.code.stack <= core.stack


def _with_cascades(design: PhysicalDesign, cores: Sequence[CoreImage]) -> list[CoreImage]:
    """Some cores, and all that a cascade joins them to. Those must run in the same way."""
    by_tile, joined = {core.tile: core for core in design.cores.values()}, list(cores)
    for core in joined:
        joined += [by_tile[tile] for tile in core.cascade if tile and by_tile[tile] not in joined]
    return joined
