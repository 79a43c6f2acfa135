"""A quick guess at the stack that a core needs. Depths are chosen by it, since its code is made only afterwards."""

from functools import lru_cache

from iron.codegen.cores import CALLER_STACK
from iron.device.tiles import STACK_BYTES
from iron.ir.dtypes import BF16, F32, INT32, INT64, DType
from iron.ir.graph import CoreNode
from iron.ir.kernel import Apply, Expr, Kernel, Let, MatMul, Store, externals, nodes, walk

_EXPANDED = ("exp", "log", "tanh", "sqrt", "rsqrt", "divide")
_BYTES: dict[tuple[str, DType], int] = {
    **{(op, F32): 1792 for op in _EXPANDED},
    **{(op, BF16): 896 for op in _EXPANDED},
    **{("matmul", dtype): 1536 for dtype in (F32, INT32, INT64)},
    ("multiply", F32): 1024,
    ("multiply", INT64): 1024,
    ("left_shift", INT64): 512,
    ("right_shift", INT64): 512,
}
"""For the constants and intermediate values of each operation that takes many instructions."""
_BASE, _PER_NODE, _MOST = 512, 64, 8192


def _operation(node: Expr) -> tuple[str, DType] | None:
    if isinstance(node, MatMul):
        is_wide = max(node.a.dtype.itemsize, node.b.dtype.itemsize) > 2 or node.wide == INT64
        return ("matmul", node.wide) if is_wide else None
    return (node.op, node.dtype) if isinstance(node, Apply) else None


def guessed_stack(core: CoreNode) -> int:
    """The bytes that the user has set, or else about what the core's code will need."""
    if core.stack is not None:
        return core.stack
    declared = [(function.stack or 0) + CALLER_STACK for function in externals(core.kernel)]
    return max(STACK_BYTES, _spill_bytes(core.kernel), *declared)


@lru_cache(maxsize=256)
def _spill_bytes(kernel: Kernel) -> int:
    """0 if the usual stack is enough."""
    values = [list(nodes(stmt.value)) for stmt in walk(kernel.body) if isinstance(stmt, Let | Store)]
    operations = {_operation(node) for value in values for node in value}
    long = sum(nbytes for operation, nbytes in _BYTES.items() if operation in operations)
    return long and min(_BASE + long + _PER_NODE * max(map(len, values)), _MOST)
