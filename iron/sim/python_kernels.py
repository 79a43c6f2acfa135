"""A kernel as Python source, so that no tree is walked while it runs.

Lock operations, and the loops and branches around them, become a generator. Each stretch of arithmetic
between them becomes a plain function, which the scheduler can put on its tape.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple, assert_never

import numpy as np

from iron.ir import arithmetic
from iron.ir.affine import Affine
from iron.ir.diagnostics import Loc
from iron.ir.kernel import (
    Acquire,
    Apply,
    Call,
    Const,
    Expr,
    IndexValue,
    Kernel,
    Let,
    Load,
    Loop,
    MatMul,
    Operand,
    Reduce,
    Ref,
    Release,
    Require,
    Scalar,
    Stmt,
    Store,
    When,
    expressions,
    has_traffic,
    nodes,
    reads,
    variables,
    walk,
    writes,
)
from iron.ir.look_ups import look_up
from iron.sim import tile_views
from iron.sim.tile_views import BufferView
from iron.sim.whole_loops import Accumulation, batches, whole_body

_INDEX_OPS = {
    "mul": "({} * {})",
    "floordiv": "({} // {})",
    "mod": "({} % {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
}
_INDEX_OPS_ON_ARRAYS = _INDEX_OPS | {"min": "np.minimum({}, {})", "max": "np.maximum({}, {})"}


class CompiledKernel(NamedTuple):
    """A kernel as a Python generator, with what a core must prepare in order to run it."""

    body: Callable[..., Iterator[int]]
    """`body(core)` runs one launch, and yields the number of each site at which it must wait."""
    sites: Sequence[tuple[int, Loc]]
    """(port, line) of each lock operation."""
    port_views: Sequence[Sequence[BufferView]]
    """The views that the code takes of each port's objects."""
    own_views: Sequence[tuple[int, BufferView]]
    """(buffer, view) for the core's own buffers."""


@lru_cache(maxsize=64)
def compile_kernel(kernel: Kernel) -> CompiledKernel:
    """Write a kernel's Python source and load it. Cores with the same kernel share the result."""
    writer = _SourceWriter(kernel)
    exec(compile("\n".join(writer.lines), "<core>", "exec"), writer.names)
    port_views = [list(writer.views[port]) for port in range(len(kernel.produces))]
    return CompiledKernel(
        writer.names["body"], writer.sites, [[v for _, v in views] for views in port_views], list(writer.views[None])
    )


class _SourceWriter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.lines: list[str] = []
        self.names: dict[str, Any] = {"np": np}
        self.sites: list[tuple[int, Loc]] = []
        self.views: dict[int | None, dict[tuple[int, BufferView], int]] = defaultdict(dict)
        self.uses = Counter(name for stmt in walk(kernel.body) for name in variables(stmt))
        self.scalars: dict[str, str] = {}
        """How the code spells each `Let`."""
        self.counters: dict[str, str] = {}
        self.repeated: dict[Expr, str | None] = {}
        """What the present statement computes more than once, each with the name that it has been given."""
        self.on_arrays = False
        """Whether the code is that of many trips of a loop at once."""
        body = self._control(kernel.body, "    ")
        self.lines += [
            "def body(core):",
            "    do, B, S, P = core.do, core.views, core.scalars, core.ports",
            *body,
            "    yield from ()",
        ]

    def _constant(self, value: object) -> str:
        name = f"k{len(self.names)}"
        self.names[name] = value
        return name

    # The generator.

    def _control(self, body: Sequence[Stmt], indent: str) -> list[str]:
        lines = []
        for traffic, group in groupby(body, has_traffic):
            if not traffic:
                lines.append(indent + self._function(list(group)))
                continue
            for stmt in group:
                if isinstance(stmt, Loop | When):
                    lines += [indent + self._head(stmt), *self._control(stmt.body, indent + "    ")]
                elif isinstance(stmt, Acquire | Release):
                    lines += [indent + line for line in self._locking(stmt)]
        return lines

    def _locking(self, stmt: Acquire | Release) -> Iterator[str]:
        self.sites.append((stmt.port, stmt.loc))
        port, unproven = f"P[{stmt.port}]", self.kernel.unproven
        if isinstance(stmt, Release) and any(self.kernel.buffers[n].port == stmt.port for n in unproven):
            yield f"do(core.check_written, {stmt.port})"
        yield f"while not {port}.{type(stmt).__name__.lower()}({stmt.count}): yield {len(self.sites) - 1}"
        if isinstance(stmt, Acquire):
            for position, number in enumerate(stmt.objects, stmt.count - len(stmt.objects)):
                yield f"o{number} = {port}.held({position})"
                if number in unproven:
                    yield f"do(core.watch, {number})"

    def _head(self, stmt: Loop | When) -> str:
        if isinstance(stmt, When):
            self._find_repeats([stmt.condition])
            return f"if {self._value(stmt.condition)}:"
        self.counters[stmt.variable] = stmt.variable
        return f"for {stmt.variable} in range({self._index(stmt.trips)}):"

    # The functions.

    def _function(self, body: Sequence[Stmt]) -> str:
        stmts = list(walk(body))
        used = Counter(name for stmt in stmts for name in variables(stmt))
        for let in (stmt for stmt in stmts if isinstance(stmt, Let)):
            # A scalar that outlives this function is kept in the core's dictionary.
            private = used[let.name] == self.uses[let.name]
            self.scalars[let.name] = f"s{len(self.scalars)}" if private else f"S[{len(self.scalars)}]"
        buffers = {ref.buffer for stmt in stmts for ref in (*reads(stmt), *writes(stmt))}
        objects = [f"o{n}" for n in sorted(buffers) if self.kernel.buffers[n].port is not None]
        arguments = ", ".join(["core", "B", "S", *objects, *sorted(used.keys() & self.counters.keys())])
        name = f"f{len(self.lines)}"
        self.lines += [f"def {name}({arguments}):", *self._block(body, "    ")]
        return f"do({name}, {arguments})"

    def _block(self, body: Sequence[Stmt], indent: str) -> list[str]:
        lines = []
        for stmt in body:
            if isinstance(stmt, Loop) and (whole := whole_body(stmt, self.kernel)):
                lines += [indent + line for line in self._whole_loop(stmt, whole)]
                continue
            for writing, refs in ((False, reads(stmt)), (True, writes(stmt))):
                for ref in (ref for ref in refs if ref.buffer in self.kernel.unproven):
                    details = f"{self._constant((ref, stmt.loc))}, {self._index(ref.offset)}"
                    lines.append(f"{indent}core.{'mark_written' if writing else 'check_defined'}(*{details})")
            lines.append(indent + self._statement(stmt))
            if isinstance(stmt, Loop | When):
                lines += self._block(stmt.body, indent + "    ")
        return lines or [indent + "pass"]

    def _whole_loop(self, loop: Loop, body: Sequence[Let | Store | Accumulation]) -> list[str]:
        lines = [f"for {loop.variable} in {self._constant(batches)}({self._index(loop.trips)}):"]
        self.on_arrays = True
        for stmt in body:
            if isinstance(stmt, Accumulation):
                self._find_repeats([stmt.addend])
                elements = self._view(stmt.dest.buffer, BufferView(None, (), (), None))
                places = f"np.broadcast_to({self._index(stmt.dest.offset)}, {loop.variable}.shape)"
                lines.append(f"    np.add.at({elements}, {places}, {self._value(stmt.addend)})")
            else:
                lines.append(f"    {self._statement(stmt)}")
        self.on_arrays = False
        return lines

    def _find_repeats(self, values: Sequence[Expr]) -> None:
        counts = Counter(node for value in values for node in nodes(value) if isinstance(node, Apply))
        self.repeated = {node: None for node, count in counts.items() if count > 1}

    def _statement(self, stmt: Stmt) -> str:
        self._find_repeats(expressions(stmt))
        match stmt:
            case Let(name, value):
                return f"{self.scalars[name]} = {self._value(value)}"
            case Store():
                return self._store(stmt)
            case Require(first, length, size):
                start, end = self._index(first), self._index(first + length)
                return f"if {start} < 0 or {end} > {size}: core.out_of_range({self._constant(stmt)}, {start}, {end})"
            case Call(_, args):
                values = [self._place(arg.ref)[0] if isinstance(arg, Operand) else self._value(arg) for arg in args]
                return f"core.call({self._constant(stmt)}, [{', '.join(values)}])"
            case Loop() | When():
                return self._head(stmt)
            case Acquire() | Release():
                raise AssertionError("lock operations belong to the generator")
            case _:
                assert_never(stmt)

    def _store(self, stmt: Store) -> str:
        (view, key), value = self._place(stmt.dest), stmt.value
        plain = not self.kernel.buffers[stmt.dest.buffer].layout and stmt.dest.shape
        if plain and isinstance(value, Apply) and value.op in arithmetic.UFUNCS:
            target = view if key == "..." else f"{view}[{key}]"
            return f"np.{value.op}({', '.join(map(self._value, value.args))}, out={target})"
        if (
            isinstance(value, MatMul)
            and value.acc == Load(stmt.dest, value.wide)
            and value.gives_its_sums
            and key == "..."
        ):
            return f"{view} += {self._product(value)}"
        return f"{view}[{key}] = {self._value(value)}"

    def _place(self, ref: Ref) -> tuple[str, str]:
        """The view that holds a reference's elements, and the subscript that selects them."""
        buffer = self.kernel.buffers[ref.buffer]
        view = BufferView(
            None if ref.offset.terms else ref.offset.const,
            ref.dims,
            buffer.shape if buffer.layout else (),
            buffer.layout,
        )
        key = "..." if ref.shape else "()"
        if ref.offset.terms:
            key = self._index(ref.offset + view.lowest)
        return self._view(ref.buffer, view), key

    def _view(self, buffer: int, view: BufferView) -> str:
        port = self.kernel.buffers[buffer].port
        number = self.views[port].setdefault((buffer if port is None else 0, view), len(self.views[port]))
        return f"{'B' if port is None else f'o{buffer}'}[{number}]"

    def _index(self, index: Affine) -> str:
        terms = []
        integer, operations = ("np.int64", _INDEX_OPS_ON_ARRAYS) if self.on_arrays else ("int", _INDEX_OPS)
        for term, coefficient in index.terms:
            if isinstance(term, str):
                text = f"{integer}({self.scalars[term]})" if term in self.scalars else term
            else:
                text = operations[term.op].format(self._index(term.left), self._index(term.right))
            terms.append(text if coefficient == 1 else f"{coefficient} * {text}")
        return f"({' + '.join([*terms, str(index.const)] if index.const or not terms else terms)})"

    def _product(self, product: MatMul) -> str:
        (a, a_key), (b, b_key) = self._place(product.a.ref), self._place(product.b.ref)
        operands = (view if key == "..." else f"{view}[{key}]" for view, key in ((a, a_key), (b, b_key)))
        return f"{self._constant(tile_views.multiplier(product))}({', '.join(operands)})"

    def _value(self, expr: Expr) -> str:
        """Python evaluates from left to right, so what is repeated gets its name where it first stands."""
        if not (self.repeated and expr in self.repeated):
            return self._computed(expr)
        if name := self.repeated[expr]:
            return name
        self.repeated[expr] = name = f"t{list(self.repeated).index(expr)}"
        return f"({name} := {self._computed(expr)})"

    def _computed(self, expr: Expr) -> str:
        match expr:
            case Const():
                return self._constant(arithmetic.value_of(expr))
            case Scalar(name):
                return self.scalars[name]
            case IndexValue(index, dtype):
                return f"{self._constant(dtype.type)}({self._index(index)})"
            case Load(ref):
                view, key = self._place(ref)
                return view if key == "..." and not self.kernel.buffers[ref.buffer].layout else f"{view}[{key}]"
            case Apply("look_up", (Load(first), index), dtype):
                table = Load(Ref.whole(first.buffer, self.kernel.buffers[first.buffer].shape), dtype)
                return f"{self._constant(look_up)}({self._value(table)}, {self._value(index)})"
            case Apply(op, args, dtype):
                values = [self._value(arg) for arg in args]
                if symbol := arithmetic.OPERATIONS[op].symbol:
                    return f"({values[0]} {symbol} {values[1]})"
                return f"{self._constant(arithmetic.function_of(op, dtype))}({', '.join(values)})"
            case Reduce(_, arg):
                return f"{self._constant(tile_views.reducer(expr))}({self._value(arg)})"
            case MatMul(acc=acc):
                addend = f" + {self._value(acc)}.astype({self._constant(expr.wide)})" if acc else ""
                return f"{self._constant(tile_views.finisher(expr))}({self._product(expr)}{addend})"
            case _:
                assert_never(expr)
