"""Having a product write its result where it is wanted, and rescale it on its way out of the accumulators.

Tracing puts every product in a temporary. Where the next use of that only copies, rounds or saturates it, the product
takes the place of that statement. A stack of products is a nest of loops, and moves as a whole.
"""

from collections import Counter

from msgspec.structs import replace

from iron.ir import pattern
from iron.ir.affine import Affine
from iron.ir.dtypes import BF16, F32, INT64, is_integer
from iron.ir.kernel import (
    SUMS,
    Apply,
    Const,
    Expr,
    Kernel,
    Load,
    Loop,
    MatMul,
    Ref,
    Role,
    Stmt,
    Store,
    map_loads,
    merge_stores,
    nodes,
    reads,
    walk,
    writes,
)
from iron.lowering.graph.forwarding import memories_changed, memories_read

_CHEAP = ("cast", "right_shift", "bitwise_and", "add", "minimum", "maximum")
"""What `round_shift`, `saturate` and `clip` are made of."""
_MOST_OPERATIONS = 8
_LOOKBACK = 16


def fold_epilogues(kernel: Kernel) -> Kernel:
    """Have each product also do the element-wise statement that alone uses its result."""
    stmts = list(walk(kernel.body))
    read = Counter(ref.buffer for stmt in stmts for ref in reads(stmt))
    written = Counter(ref.buffer for stmt in stmts for ref in writes(stmt))

    def is_only_use(user: Store) -> bool:
        """Whether it reads one temporary, whole, which nothing else reads."""
        refs = reads(user)
        if len(set(refs)) != 1 or (buffer := kernel.buffers[refs[0].buffer]).role is not Role.TEMPORARY:
            return False
        return refs[0].covers(buffer) and read[refs[0].buffer] == len(refs) and written[refs[0].buffer] == 1

    def merge(store: Store, earlier: list[Stmt]) -> Stmt:
        return _with_product(kernel, store, earlier) if is_only_use(store) else store

    return replace(kernel, body=merge_stores(kernel.body, merge))


def _with_product(kernel: Kernel, user: Store, done: list[Stmt]) -> Stmt:
    """The statement, or the product that can do its work too. That one is then taken out of `done`."""
    temporary = reads(user)[0].buffer
    shape = kernel.buffers[temporary].shape
    if (strides := pattern.reshape(user.dest.dims, shape)) is None:
        return user
    whole, dest = Ref.whole(temporary, shape), replace(user.dest, shape=shape, strides=strides)
    for at in reversed(range(max(len(done) - _LOOKBACK, 0), len(done))):
        if merged := _redirected(kernel, done[at], whole, dest, user.value):
            sources = memories_read(kernel, done[at])
            if any(sources & memories_changed(kernel, stmt) for stmt in done[at + 1 :]):
                break
            del done[at]
            return merged
    return user


def _redirected(kernel: Kernel, source: Stmt, temporary: Ref, dest: Ref, user: Expr) -> Stmt | None:
    """If a statement multiplies into `temporary`, one that puts `user` of its result into `dest`."""
    if isinstance(source, Loop) and len(source.body) == 1 and len(dest.shape) > 2:
        temporary_row, dest_row = (_row(ref, source.variable) for ref in (temporary, dest))
        inner = _redirected(kernel, source.body[0], temporary_row, dest_row, user)
        return replace(source, body=(inner,)) if inner and source.trips == Affine(dest.shape[0]) else None
    if not (isinstance(source, Store) and isinstance(product := source.value, MatMul) and source.dest == temporary):
        return None
    # It may read its destination only at the element that it is writing.
    operands = [product.a, product.b, *([product.acc] if product.acc and product.acc.ref != dest else [])]
    if any(kernel.memory_of(load.ref) == kernel.memory_of(dest) for load in operands):
        return None
    value = _with_epilogue(product, user)
    return Store(dest, value, source.loc) if value else None


def _row(ref: Ref, variable: str) -> Ref:
    return Ref(ref.buffer, ref.offset + Affine.of(variable) * ref.strides[0], ref.shape[1:], ref.strides[1:])


def _with_epilogue(product: MatMul, user: Expr) -> MatMul | None:
    """`user` is made of loads of the product's result, and of whatever else."""
    if any(isinstance(node, Load) and node.dtype != product.dtype for node in nodes(user)):
        return None
    if isinstance(user, Load):
        return product
    if not product.gives_its_sums:
        return None
    epilogue = map_loads(user, lambda load: Load(SUMS, load.dtype))
    if epilogue == Apply("cast", (Load(SUMS, F32),), BF16):
        return replace(product, dtype=BF16)
    operations = {node for node in nodes(epilogue) if not isinstance(node, Const | Load)}
    if product.wide in (F32, INT64) or len(operations) > _MOST_OPERATIONS or not all(map(_is_cheap, operations)):
        return None
    return replace(product, dtype=user.dtype, epilogue=epilogue)


def _is_cheap(node: Expr) -> bool:
    return isinstance(node, Apply) and node.op in _CHEAP and is_integer(node.dtype) and node.dtype != INT64
