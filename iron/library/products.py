"""Whole designs that multiply matrices."""

import numpy as np

from iron import Design, Parameter, bfloat16
from iron.library.choice import Hardware, fastest
from iron.library.epilogue import Activation, Epilogue
from iron.library.gemm import gemm
from iron.library.gemm_tiles import Precision, Product, Tiling, check_tile, tilings
from iron.library.gemv import MatrixVector, gemv, gemv_tilings
from iron.library.quantised import Bits, Packing
from iron.library.sizes import Cover, DType, refusal, require_words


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
    residual: bool = False,
    gated: bool = False,
    batch: int | None = None,
    variable_rows: bool = False,
    precision: Precision = "exact",
) -> Design:
    """`c = activation(a @ b + bias)`, summed in int32 or float32.

    `b` is (k, n), or (n, k) with `transposed_b`. Given a type, `bias` and `scale` each add an input of that name and
    shape (n,). `residual` adds one with the shape of `c`. With `gated`, columns 2j and 2j + 1 of the sums are the gate
    and the value of column j of `c`. `batch` gives `a`, `b` and `c` a first axis of that length. `variable_rows` adds
    a parameter `rows`, from 1 to `m`, which says how many rows a launch needs.
    """
    epilogue = Epilogue(bias, scale, activation, residual, gated)
    product = Product(1 if batch is None else batch, m, k, n, dtype, out_dtype, transposed_b, epilogue, precision)
    stack = () if batch is None else (batch,)
    shapes = {"a": (*stack, m, k), "b": (*stack, n, k) if transposed_b else (*stack, k, n)}
    shapes["c"] = (*stack, m, epilogue.results(n))
    return _on_whole_array("matmul", shapes, product, tile, variable_rows, device)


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
    residual: bool = False,
    gated: bool = False,
    bits: Bits | None = None,
    group: int = 32,
    norm_eps: float | None = None,
) -> Design:
    """`y = activation(a @ x + bias)`, with the options of `matmul`.

    With `bits`, `a` is what `pack_weights` gives for groups of that size, and `x` is bfloat16. With `norm_eps`, `x`
    first passes through an RMS norm, whose `gain` is one more input.
    """
    epilogue, packing = Epilogue(bias, scale, activation, residual, gated), Packing(bits, group) if bits else None
    product, hardware = MatrixVector(m, k, dtype, out_dtype, epilogue, packing, norm_eps), Hardware(device)
    if (packing or norm_eps is not None) and dtype is not bfloat16:
        raise refusal(f"with bits or norm_eps the vector must be bfloat16, not {np.dtype(dtype)}")

    def build(cover: Cover | None) -> Design:
        with Design("matvec", device=device) as design:
            if packing:
                packing.check(m, k)
            a = design.input("a", packing.shape(m, k), np.int8) if packing else design.input("a", (m, k), dtype)
            x = [design.input("x", (k,), dtype)]
            y = design.output("y", (epilogue.results(m),), out_dtype)
            others = epilogue.inputs(m, y, dtype)
            if norm_eps is not None:
                x.append(design.input("gain", (k,), dtype))
            for tensor in (*x, y, *others.values()):
                require_words(f"tensor {tensor.name!r}", tensor.size, tensor.dtype)
            if cover:
                gemv(a, x, y, others, product, cover)
        return design

    build(None)
    if product.suits(hardware):
        return fastest(build, gemv_tilings(product, hardware), hardware)
    if norm_eps is not None:
        raise refusal(f"a vector of {k} is too long for a core to take its norm", "call rms_norm first")
    as_row = Product(1, 1, k, m, dtype, out_dtype, True, epilogue, "exact")
    return _on_whole_array("matvec", {"a": (m, k), "x": (k,), "y": (epilogue.results(m),)}, as_row, None, False, device)


def _on_whole_array(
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
            others = product.epilogue.inputs(product.n, c, product.dtype)
            for tensor in (*tensors.values(), c, *others.values()):
                require_words(f"each row of {tensor.name!r}", tensor.shape[-1], tensor.dtype)
            if tile is not None:
                check_tile(product, tile)
            if tiling:
                rows = Parameter("rows", np.int32, bounds=(1, product.m)) if variable_rows else None
                a, b = tensors[left].reshape(product.batch, -1, product.k), tensors[right]
                b = b.reshape(product.batch, *b.shape[-2:])
                gemm(a, b, c.reshape(product.batch, product.m, -1), others, product._replace(rows=rows), tiling)
        return design

    build(None)
    hardware = Hardware(device)
    plans = list(tilings(product._replace(rows=product.m if variable_rows else None), tile, hardware))
    return build(min(plans)[1]) if tile and plans else fastest(build, plans, hardware)
