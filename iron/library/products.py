"""Whole designs that multiply matrices."""

import numpy as np

from iron import Design, Parameter
from iron.library.choice import Hardware, fastest
from iron.library.epilogue import Activation, Epilogue
from iron.library.gemm import gemm
from iron.library.gemm_tiles import Precision, Product, Tiling, check_tile, tilings
from iron.library.sizes import DType, require_words


def matmul(
    m: int,
    k: int,
    n: int,
    *,
    dtype: DType,
    out_dtype: DType,
    tile: tuple[int, int, int] | None = None,
    device: str = "npu2",
    transposed_b: bool = False,
    bias: DType | None = None,
    scale: DType | None = None,
    activation: Activation | None = None,
    batch: int | None = None,
    variable_rows: bool = False,
    precision: Precision = "exact",
) -> Design:
    """`c = activation(a @ b + bias)`, summed in int32 or float32.

    `b` is (k, n), or (n, k) with `transposed_b`. Given a type, `bias` and `scale` each add an input of that name and
    shape (n,). `batch` gives `a`, `b` and `c` a first axis of that length. `variable_rows` adds a parameter `rows`,
    from 1 to `m`, which says how many rows a launch needs.
    """
    product = Product(batch or 1, m, k, n, dtype, out_dtype, transposed_b, Epilogue(bias, scale, activation), precision)
    stack = () if batch is None else (batch,)
    shapes = {"a": (*stack, m, k), "b": (*stack, n, k) if transposed_b else (*stack, k, n), "c": (*stack, m, n)}
    return _multiplied("matmul", shapes, product, tile, variable_rows, device)


def matvec(
    m: int,
    k: int,
    *,
    dtype: DType,
    out_dtype: DType,
    device: str = "npu2",
    bias: DType | None = None,
    scale: DType | None = None,
    activation: Activation | None = None,
) -> Design:
    """`y = activation(a @ x + bias)`. Each column streams its share of the rows of `a` through one core."""
    product = Product(1, 1, k, m, dtype, out_dtype, True, Epilogue(bias, scale, activation), "exact")
    return _multiplied("matvec", {"a": (m, k), "x": (k,), "y": (m,)}, product, None, False, device)


def _multiplied(
    name: str,
    shapes: dict[str, tuple[int, ...]],
    product: Product,
    tile: tuple[int, int, int] | None,
    variable_rows: bool,
    device: str,
) -> Design:
    """`shapes` are those of the two operands and of the result, in the order of the design's arguments."""
    first, second, result = shapes
    left, right = (second, first) if name == "matvec" else (first, second)

    def build(tiling: Tiling | None) -> Design:
        with Design(name, device=device) as design:
            tensors = {each: design.input(each, shapes[each], product.dtype) for each in (first, second)}
            c = design.output(result, shapes[result], product.out_dtype)
            vectors = product.epilogue.inputs(product.n, product.dtype)
            for tensor in (*tensors.values(), c, *vectors):
                require_words(f"each row of {tensor.name!r}", tensor.shape[-1], tensor.dtype)
            if tile is not None:
                check_tile(product, tile)
            if tiling:
                rows = Parameter("rows", np.int32, bounds=(1, product.m)) if variable_rows else None
                a, b = tensors[left].reshape(product.batch, -1, product.k), tensors[right]
                b = b.reshape(product.batch, *b.shape[-2:])
                gemm(a, b, c.reshape(product.batch, -1, product.n), vectors, product._replace(rows=rows), tiling)
        return design

    build(None)
    hardware = Hardware(device)
    plans = list(tilings(product._replace(rows=product.m if variable_rows else None), tile, hardware))
    return build(min(plans)[1]) if tile else fastest(build, plans, hardware)
