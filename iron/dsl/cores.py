"""The `@core` decorator."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Never, NoReturn, Protocol, overload

from msgspec import Struct
from msgspec.structs import replace

from iron.device.tiles import CORE
from iron.dsl.arguments import as_coord, as_int, refuse
from iron.dsl.core_tracer import CorePort, CoreTracer, in_core
from iron.dsl.declarations import Declarations
from iron.dsl.spellings import explains_arguments
from iron.dsl.tile import Condition, Tile
from iron.dsl.tracer import Tracer, active, require_open, tracing
from iron.dsl.values import named
from iron.ir.affine import PARAMETER
from iron.ir.diagnostics import here
from iron.ir.dtypes import INT32
from iron.ir.graph import SEQUENCE_NUMBER, CoreNode, Depth, End, Fifo, ParameterDecl
from iron.ir.kernel import Scalar

_MAX_SEQUENCES = 1 << 16


class AnyFifo(Protocol):
    """An ObjectFifo, whatever its element type."""

    _design: Declarations
    _fifo: Fifo


class Core(Struct, frozen=True, eq=False):
    """A traced core. It names that core's end of a FIFO in `set_depth` and `pin`."""

    name: str
    _design: Declarations
    _node: CoreNode
    _ports: tuple[CorePort, ...]

    def __repr__(self) -> str:
        return f"<core {self.name!r}>"

    def __call__(self, *args: Never) -> NoReturn:
        raise refuse(f"core {self.name!r} cannot be called", "@core has added it, and every launch runs it")

    def replicate(self, fifos: Mapping[AnyFifo, AnyFifo], *, tile: tuple[int, int] | None = None) -> Core:
        """Another core with this program, which is not traced again. `fifos` says which FIFOs it uses instead."""
        design = _design_for_core("replicate()")
        require_open(self._design, f"core {self.name!r}")
        instead, used = {}, {port.fifo.name for port in self._ports}
        for pair in fifos.items():
            for fifo in pair:
                if not isinstance(getattr(fifo, "_fifo", None), Fifo):
                    raise refuse(f"replicate() maps FIFOs to FIFOs, and {fifo!r} is not one")
                require_open(fifo._design, f"FIFO {fifo._fifo.name!r}")
            old, new = (fifo._fifo for fifo in pair)
            if old.name not in used:
                raise refuse(f"core {self.name!r} does not use FIFO {old.name!r}")
            if (old.shape, old.dtype, old.via == "cascade") != (new.shape, new.dtype, new.via == "cascade"):
                hint = "they need one shape and type, and both or neither must be a cascade"
                raise refuse(f"{pair[1]!r} cannot stand in for {pair[0]!r}", hint)
            instead[old.name] = new
        ports = tuple(replace(port, fifo=instead.get(port.fifo.name, port.fifo), loc=here()) for port in self._ports)
        if len({(port.fifo.name, port.produces) for port in ports}) < len(ports):
            raise refuse(f"one FIFO cannot stand in for two that core {self.name!r} uses")
        return _add(design, replace(self._node, loc=here(), tile=as_coord(tile, CORE, design.target)), ports)


@overload
def core(function: Callable[[], object], /) -> Core: ...
@overload
def core(
    *,
    tile: tuple[int, int] | None = None,
    name: str | None = None,
    stack: int | None = None,
    loop: bool | None = None,
) -> Callable[[Callable[[], object]], Core]: ...
@explains_arguments
def core(
    function: Callable[[], object] | None = None,
    /,
    *,
    tile: tuple[int, int] | None = None,
    name: str | None = None,
    stack: int | None = None,
    loop: bool | None = None,
) -> Core | Callable[[Callable[[], object]], Core]:
    """Trace a function, at once, as the program of one core. Its body runs once in every launch.

    `tile` pins the core's place and `stack` its stack's size in bytes. With `loop=False` the core stops
    after the first launch.
    """
    design, loc = _design_for_core("@core"), here()
    place = as_coord(tile, CORE, design.target)
    stack_bytes = None if stack is None else as_int(stack, "a stack size", least=1)

    def trace(body: Callable[[], object]) -> Core:
        if not callable(body):
            raise refuse(f"@core takes a function, not {body!r}", "give its options by name: @core(tile=(0, 2))")
        try:
            inspect.signature(body).bind()
        except TypeError:
            raise refuse("a core's function is called with no arguments", "use a closure or defaults") from None
        if inspect.isgeneratorfunction(body) or inspect.iscoroutinefunction(body):
            raise refuse("a core's function cannot be a generator or a coroutine")
        tracer = CoreTracer(design)
        with tracing(tracer):
            body()
        label = name or getattr(body, "__name__", "core")
        node = CoreNode(str(label), tracer.finish(), loc, place, stack_bytes, loop)
        return _add(design, node, tuple(tracer.ports.values()))

    return trace if function is None else trace(function)


def _design_for_core(what: str) -> Declarations:
    outer = active(what)
    if type(outer) is not Tracer:
        raise refuse(f"a core cannot be declared inside a {outer.blocks[0].what}")
    return outer.design


def _add(design: Declarations, node: CoreNode, ports: tuple[CorePort, ...]) -> Core:
    added = design.add_core(node)
    for port in ports:
        end = design.add_end(End(port.fifo.name, port.produces, CORE, added.name, port.number, port.loc))
        depth = design.fifo_depths[port.fifo.name]
        design.depths[end.ring] = Depth(depth, pinned=True) if depth else Depth()
    return Core(added.name, design, replace(added, name=node.name), ports)


def launched(sequence: str) -> Condition:
    """Whether this launch runs the runtime sequence of that name."""
    design = in_core("iron.launched()").design
    design.parameters.setdefault(SEQUENCE_NUMBER, ParameterDecl(SEQUENCE_NUMBER, INT32, (0, _MAX_SEQUENCES), here()))
    number, _ = design.launched.setdefault(sequence, (len(design.launched) + 1, here()))
    return Tile(named(Scalar(PARAMETER + SEQUENCE_NUMBER, INT32))) == number
