"""Object FIFOs, and the links between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Literal, get_args, overload

import numpy as np
import numpy.typing as npt
from msgspec.structs import replace
from typing_extensions import TypeVar

from iron.device.tiles import CASCADE_BYTES, MEM, SHIM, WORD
from iron.dsl import links
from iron.dsl.addressing import addresses_of
from iron.dsl.arguments import as_coord, as_dtype, as_int, as_name, as_shape, check_layout, refuse
from iron.dsl.bytecode import listing_of, position_of
from iron.dsl.core_tracer import CorePort, CoreTracer, in_core
from iron.dsl.cores import Core
from iron.dsl.declarations import Declarations
from iron.dsl.held import HeldObjects
from iron.dsl.sequence import Transfer, in_sequence
from iron.dsl.spellings import FifoSpellings, NotATile, explains_arguments
from iron.dsl.tensor import Tensor, not_writable
from iron.dsl.tile import Tile
from iron.dsl.tracer import active, require_open
from iron.dsl.values import Stored, stored
from iron.dsl.window import Window
from iron.ir import sequence
from iron.ir.access import Access, concatenated
from iron.ir.diagnostics import DesignError, caller_frame, here
from iron.ir.graph import HOST, Depth, End, Fifo, Link, Via
from iron.ir.kernel import Role
from iron.ir.layout import Tiled

T = TypeVar("T", bound="np.generic[object]")
S = TypeVar("S", bound=tuple[int, ...], covariant=True, default=tuple[int, ...])
S2 = TypeVar("S2", bound=tuple[int, ...])
U = TypeVar("U", bound="np.generic[object]")


def tiled(rows: int, cols: int) -> Tiled:
    """Store an object's last two axes as blocks of `rows` x `cols`. Cores still index the logical shape."""
    return Tiled(as_int(rows, "a block's height", least=1), as_int(cols, "a block's width", least=1))


class ObjectFifo(FifoSpellings, Generic[T, S]):
    """A queue of equal objects, from one producer to one or more consumers.

    `depth` is the number of buffers at each end. `init` gives objects that every consumer holds before the
    first launch; if the FIFO has no producer, the links that take it keep them for good.
    `via` forces "dma" between neighbours, or asks for the "cascade" or "packet" switching.
    """

    @explains_arguments
    def __init__(
        self,
        name: str,
        shape: S,
        dtype: type[T],
        depth: int | None = None,
        *,
        layout: Tiled | None = None,
        init: Sequence[npt.ArrayLike] | npt.NDArray[np.generic] = (),
        via: Via | None = None,
    ) -> None:
        self._design = active("an ObjectFifo").design
        what = f"FIFO {as_name(name, 'an ObjectFifo')!r}"
        fifo = Fifo(name, as_shape(shape, what), as_dtype(dtype, what), here(), layout, via=via)
        _check_declaration(fifo)
        try:
            objects = tuple(np.broadcast_to(np.array(each, fifo.dtype), fifo.shape).tobytes() for each in init)
        except (TypeError, ValueError, OverflowError) as error:
            raise refuse(f"init must list objects of {fifo.dtype} {fifo.shape}: {error}") from None
        if objects and via == "cascade":
            raise refuse("a cascade cannot hold initial objects")
        self._fifo = self._design.add_fifo(replace(fifo, init=objects))
        self._design.fifo_depths[self.name] = None if depth is None else as_int(depth, "a depth", least=1)

    @property
    def name(self) -> str:
        return self._fifo.name

    @property
    def shape(self) -> S:
        return self._fifo.shape  # type: ignore[return-value]

    @property
    def dtype(self) -> type[T]:
        return self._fifo.dtype.type

    def __repr__(self) -> str:
        return f"<FIFO {self.name!r} of {self._fifo.dtype} {self.shape}>"

    # In a core.

    @explains_arguments
    def consume(self) -> Hold[T, S]:
        """`with fifo.consume() as x:` holds the next object."""
        return Hold(self, produces=False)

    @explains_arguments
    def produce(self) -> Hold[T, S]:
        """`with fifo.produce() as y:` holds an empty object, which must be written whole."""
        return Hold(self, produces=True)

    @explains_arguments
    def acquire(self, count: int) -> list[Tile[T, S]]:
        """Top the held objects up to `count`, and return them, oldest first."""
        tracer, port = self._window_port("acquire")
        count = as_int(count, "the number of objects to acquire", least=1)
        return HeldObjects(self._tiles(tracer, port, count, count))

    def release(self, count: int = 1) -> None:
        """Let go of the oldest held objects."""
        tracer, port = self._window_port("release")
        if as_int(count, "the number of objects to release", least=0):
            tracer.release(port, count, here())

    def _port(self, what: str, produces: bool) -> tuple[CoreTracer, CorePort]:
        tracer = in_core(f"{what}()")
        require_open(self._design, f"FIFO {self.name!r}")
        return tracer, tracer.port(self._fifo, produces)

    def _window_port(self, what: str) -> tuple[CoreTracer, CorePort]:
        tracer, port = self._port(what, produces=False)
        if port.nesting:
            raise refuse(f"{what}() cannot be used on {self.name!r} inside its own consume()")
        return tracer, port

    def _tiles(self, tracer: CoreTracer, port: CorePort, count: int, newest: int) -> list[Tile[T, S]]:
        if count > 1 and self._fifo.via == "cascade":
            raise refuse(f"a core holds one object of cascade {self.name!r} at a time, not {count}")
        # The FIFO's name stays out of the program, so that the cores of a grid trace to one kernel.
        window = Window.whole("the object", self.shape, tracer.block)
        held = tracer.acquire(port, count, newest)
        return [Tile(Stored(self._fifo.dtype, buffer, window, lease)) for buffer, lease in held]

    # In a runtime sequence.

    @explains_arguments
    def fill(self, view: Tensor[T]) -> Transfer:
        """Send a view of a host tensor into the FIFO."""
        return self._transfer(view, "fill")

    def fill_bytes(self, view: Tensor) -> Transfer:
        """Send a view of any element type as it is, for a core to take apart with `.view()`."""
        return self._transfer(view, "fill_bytes")

    @explains_arguments
    def drain(self, view: Tensor[T]) -> Transfer:
        """Write what comes out of the FIFO to a view of a host tensor."""
        return self._transfer(view, "drain")

    def _transfer(self, view: Tensor, verb: str) -> Transfer:
        tracer, design, loc = in_sequence(f"{verb}()"), self._design, here()
        require_open(design, f"FIFO {self.name!r}")
        _require_whole_words(self)
        if not isinstance(view, Tensor):
            raise refuse(f"{verb}() takes a view of a host tensor, not {type(view).__name__}", "see design.input()")
        require_open(view._design, f"tensor {view.name!r}")
        decl, window = view._decl, view._window
        tracer.require_in_scope(window.block)
        if decl.dtype != self._fifo.dtype and verb != "fill_bytes":
            raise DesignError(
                f"tensor {decl.name!r} holds {decl.dtype}, but FIFO {self.name!r} carries {self._fifo.dtype}",
                loc,
                [(decl.loc, "the tensor is declared here"), (self._fifo.loc, "the FIFO is declared here")],
                "a DMA does not convert; cast in a core with .astype()",
            )
        if verb == "drain" and decl.is_read_only:
            raise not_writable(decl)
        offset, strides, lookups = addresses_of(design, window, view._terms)
        for index in (offset, *window.sizes, *(lookup.offset for lookup in lookups)):
            design.require_bounds(index, "an offset or a size", loc)
        number, tensor = next(design.transfer_numbers), list(design.tensors).index(decl.name)
        placeholder = design.placeholder(self.name, fills=verb != "drain")
        tracer.emit(sequence.HostTransfer(number, placeholder, tensor, offset, window.sizes, strides, loc, lookups))
        return Transfer(number, tracer.blocks[0])

    # Links through a memory tile.

    @overload
    def forward(
        self,
        repeat: int = ...,
        pad: links.Margins = ...,
        layout: Tiled | None = ...,
        depth: int | None = ...,
        tile: tuple[int, int] | None = ...,
        *,
        view: Callable[[Tensor[T, S]], Tensor[T]] | None = ...,
        shape: S2,
        pad_value: float = ...,
        axes: Sequence[int] | None = ...,
        name: str | None = ...,
    ) -> ObjectFifo[T, S2]: ...
    @overload
    def forward(
        self,
        repeat: int = ...,
        pad: links.Margins = ...,
        layout: Tiled | None = ...,
        depth: int | None = ...,
        tile: tuple[int, int] | None = ...,
        *,
        view: Callable[[Tensor[T, S]], Tensor[T]],
        shape: None = ...,
        pad_value: float = ...,
        axes: Sequence[int] | None = ...,
        name: str | None = ...,
    ) -> ObjectFifo[T]: ...
    @overload
    def forward(
        self,
        repeat: int = ...,
        pad: links.Margins = ...,
        layout: Tiled | None = ...,
        depth: int | None = ...,
        tile: tuple[int, int] | None = ...,
        *,
        view: None = ...,
        shape: None = ...,
        pad_value: float = ...,
        axes: Sequence[int] | None = ...,
        name: str | None = ...,
    ) -> ObjectFifo[T, S]: ...
    @explains_arguments
    def forward(
        self,
        repeat: int = 1,
        pad: links.Margins = 0,
        layout: Tiled | None = None,
        depth: int | None = None,
        tile: tuple[int, int] | None = None,
        *,
        view: Callable[[Tensor[T, S]], Tensor[T]] | None = None,
        shape: tuple[int, ...] | None = None,
        pad_value: float = 0,
        axes: Sequence[int] | None = None,
        name: str | None = None,
    ) -> ObjectFifo[T]:
        """Hold each object in a memory tile, and send it on through a new FIFO.

        What is sent is `view(object)`, transposed to `axes`, padded as by `np.pad`, and `repeat` times over. It goes
        in row-major order, in objects of `shape`, which may be smaller than that or gather several.
        """
        design = _declarations([self])
        access, result_shape = links.rearranged(links.viewed(design, self._fifo, view), axes, pad)
        access = access.repeated(as_int(repeat, "repeat", least=1))
        word = links.pad_word(design, self._fifo, pad_value)
        shape = result_shape if shape is None else shape
        result = ObjectFifo(name or f"{self.name}.forwarded", shape, self.dtype, depth, layout=layout)
        _require_whole_words(result)
        link = Link(f"forward of {self.name}", here(), self.shape, self._fifo.dtype, pad_word=word)
        links.add_link(design, link, {self.name: Access.whole(link.size)}, {result.name: access}, tile)
        return result

    @explains_arguments
    def split(
        self,
        parts: int | Sequence[int],
        axis: int = 0,
        *,
        layout: Tiled | None = None,
        depth: int | None = None,
        tile: tuple[int, int] | None = None,
    ) -> list[ObjectFifo[T, S]]:
        """Cut each object along an axis: into so many equal parts, or into parts of the given lengths."""
        design, axis = _declarations([self]), links.as_axis(axis, self._fifo)
        shapes: list[Any] = links.part_shapes(self._fifo, parts, axis)
        results = [
            ObjectFifo(f"{self.name}.{i}", shape, self.dtype, depth, layout=layout) for i, shape in enumerate(shapes)
        ]
        _require_whole_words(*results)
        link = Link(f"split of {self.name}", here(), self.shape, self._fifo.dtype, axis)
        boxes = {part.name: box for part, box in zip(results, Access.boxes(shapes, axis), strict=True)}
        links.add_link(design, link, {self.name: Access.whole(link.size)}, boxes, tile)
        return results

    @staticmethod
    @explains_arguments
    def join(
        fifos: Sequence[ObjectFifo[T, S]],
        axis: int = 0,
        *,
        layout: Tiled | None = None,
        depth: int | None = None,
        tile: tuple[int, int] | None = None,
        name: str | None = None,
    ) -> ObjectFifo[T, S]:
        """Concatenate one object of each FIFO along an axis."""
        parts = list(fifos)
        if not all(isinstance(part, ObjectFifo) for part in parts):
            raise refuse("join() takes the FIFOs to be joined", "write whole = ObjectFifo.join(parts)")
        if not parts or len({fifo.name for fifo in parts}) != len(parts):
            raise refuse("join() needs one or more FIFOs, each only once")
        design, first = _declarations(parts), parts[0]
        axis = links.as_axis(axis, first._fifo)
        for other in parts:
            if not links.can_join(first._fifo, other._fifo, axis):
                raise refuse(f"cannot join {first!r} and {other!r}: they may differ only in axis {axis}")
        shapes = [part.shape for part in parts]
        shape: Any = concatenated(shapes, axis)
        result = ObjectFifo(name or f"{first.name}.joined", shape, first.dtype, depth, layout=layout)
        link = Link(f"join into {result.name}", here(), shape, first._fifo.dtype, axis)
        boxes = {part.name: box for part, box in zip(parts, Access.boxes(shapes, axis), strict=True)}
        links.add_link(design, link, boxes, {result.name: Access.whole(link.size)}, tile)
        return result

    # Pins.

    def set_depth(self, end: Core | ObjectFifo[U], depth: int) -> None:
        """Pin the number of buffers at one end: in a core, or in the link to another FIFO."""
        for found in self._ends(end):
            self._design.depths[found.ring] = Depth(as_int(depth, "a depth", least=1), pinned=True)

    def pin(
        self,
        end: Core | ObjectFifo[U] | Literal["host"],
        *,
        channel: int | None = None,
        address: int | None = None,
        tile: tuple[int, int] | None = None,
    ) -> None:
        """Pin one end's DMA channel, the address of its first buffer, or the shim of the host's end."""
        for found in self._ends(end):
            if channel is not None and not 0 <= as_int(channel, "a channel") < found.kind.channels:
                raise refuse(f"a {found.kind.name} has channels 0 to {found.kind.channels - 1}, not {channel}")
            if (address if found.kind is SHIM else tile) is not None:
                raise refuse("only the host's end takes a tile here, and only the others an address")
            self._design.ends[found.fifo, found.produces, found.owner] = replace(
                found,
                channel=found.channel if channel is None else channel,
                address=found.address if address is None else as_int(address, "an address", least=0),
                tile=as_coord(tile, SHIM, self._design.target) or found.tile,
            )

    def _ends(self, end: object) -> list[End]:
        ends = self._design.ends.values()
        if isinstance(end, ObjectFifo):
            owners = {other.owner for other in ends if other.fifo == end.name and other.kind is MEM}
        elif isinstance(end, Core):
            owners = {end.name}
        else:
            owners = {HOST} if end == HOST else set()
        if found := [each for each in ends if each.fifo == self.name and each.owner in owners]:
            return found
        raise refuse(f"FIFO {self.name!r} has no end at {end!r}", "pin an end after the code that uses it")


class Hold(NotATile, Generic[T, S]):
    """One object of a FIFO, for the length of a `with` block."""

    def __init__(self, fifo: ObjectFifo[T, S], produces: bool) -> None:
        self._fifo, self._loc = fifo, here()
        self._tracer, self._port = fifo._port("produce" if produces else "consume", produces)

    def __enter__(self) -> Tile[T, S]:
        tracer, port = self._tracer, self._port
        if port.entered and port.entered[0] is not tracer.block:
            raise refuse(
                f"an object of {self._fifo.name!r} is already held outside this {tracer.block.what}",
                "objects leave a FIFO in order; end the outer `with` first, or copy it to an iron.local()",
            )
        port.entered.append(tracer.block)
        port.nesting += 1
        (tile,) = self._fifo._tiles(tracer, port, len(port.entered), 1)
        self._object, self._entry = stored(tile._value).buffer, position_of(caller_frame())
        return tile

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        port = self._port
        port.nesting -= 1
        if not error and port.produces:
            self._refuse_rebinding()
        # Objects leave in order, so those of nested blocks go with the outermost one.
        if not error and not port.nesting:
            self._tracer.release(port, len(port.entered), self._loc)
            port.entered.clear()

    def _refuse_rebinding(self) -> None:
        """Refuse `y = ...` for `y[:] = ...`, where it leaves the object unwritten or its value is never used."""
        frame = caller_frame()
        if frame.f_globals.get("__name__") == "contextlib":
            return
        listing = listing_of(frame.f_code)
        for name, position in listing.rebindings(self._entry):
            if self._object not in self._tracer.written:
                outcome = f"leaves the object of {self._fifo.name!r} unwritten"
            elif listing.is_never_read(name, position) and self._is_computed(frame.f_locals.get(name)):
                outcome = f"the object of {self._fifo.name!r} never gets that value"
            else:
                continue
            raise DesignError(
                f"this gives the name {name!r} to a new value, and {outcome}",
                listing.loc(position),
                [(self._loc, "the object is produced here")],
                f"write into it: {name}[:] = ...",
            )

    def _is_computed(self, value: object) -> bool:
        """Whether a value is the result of tile arithmetic."""
        if not isinstance(value, Tile):
            return False
        return not isinstance(value._value, Stored) or self._tracer.buffers[value._value.buffer].role is Role.TEMPORARY

    def _not_a_tile(self) -> DesignError:
        method = "produce" if self._port.produces else "consume"
        return refuse(f"{method}() gives its tile only to a `with`", f"write `with fifo.{method}() as x:`")

    if not TYPE_CHECKING:
        __getitem__ = __setitem__ = NotATile._refuse_arithmetic


def _not_whole_words(fifo: Fifo, unit: int, mover: str) -> DesignError:
    message = f"objects of FIFO {fifo.name!r} are {fifo.nbytes} bytes, but {mover} moves whole {unit}-byte words"
    hint = f"make the {fifo.size} elements a multiple of {unit // fifo.dtype.itemsize}"
    return DesignError(message, fifo.loc, hint=hint)


def _require_whole_words(*fifos: ObjectFifo[Any, Any]) -> None:
    """Only between cores can an object be padded to a word. The host and links pack objects end to end."""
    for fifo in fifos:
        if fifo._fifo.nbytes % WORD:
            raise _not_whole_words(fifo._fifo, WORD, "a DMA")


def _check_declaration(fifo: Fifo) -> None:
    if fifo.via not in (None, *get_args(Via)):
        raise refuse(f"via must be one of {get_args(Via)}, not {fifo.via!r}")
    if fifo.via == "cascade" and fifo.nbytes % CASCADE_BYTES:
        raise _not_whole_words(fifo, CASCADE_BYTES, "the cascade")
    if fifo.layout is None:
        return
    check_layout(fifo.layout, fifo.shape)
    if (row := fifo.layout.cols * fifo.dtype.itemsize) % WORD:
        raise refuse(f"each row of a block is {row} bytes, but a DMA moves whole {WORD}-byte words")


def _declarations(fifos: Sequence[ObjectFifo[Any, Any]]) -> Declarations:
    """Those of the open design, to which the FIFOs of a new link must belong."""
    design = active("a link").design
    for fifo in fifos:
        require_open(fifo._design, f"FIFO {fifo.name!r}")
    _require_whole_words(*fifos)
    return design
