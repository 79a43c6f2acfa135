"""Whole designs that multiply matrices."""

import numpy as np

import iron
from iron import Design, Parameter, Tile, bfloat16
from iron.library.choice import Hardware, Precision, fastest
from iron.library.epilogue import Activation, Epilogue
from iron.library.gemm import gemm
from iron.library.gemm_tiles import Product, Tiling, check_tile, tilings
from iron.library.gemv import MatrixVector, Norm, gemv, gemv_tilings
from iron.library.padding import Padded, padded_input, padded_output
from iron.library.quantised import PANEL, Bits, Packing
from iron.library.sizes import BLOCK, Cover, DType, largest_divisor, per_word, refusal, require_counts
from iron.library.streams import Stream

_PADDED_TO = 16
"""A size that must be padded becomes one that suits the matrix unit."""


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
    require_counts(m=m, k=k, n=n, batch=1 if batch is None else batch)
    epilogue, stack = Epilogue(bias, scale, activation, residual, gated), () if batch is None else (batch,)
    inner = Padded.of(k, per_word(dtype), _PADDED_TO)
    across = Padded.of(n, max(epilogue.unit(dtype, out_dtype), 1 if transposed_b else per_word(dtype)), _PADDED_TO)
    if residual and (variable_rows or k < BLOCK):
        # It comes in objects like those of `a`, which must then fit exactly.
        inner, across = Padded.of(k, BLOCK), Padded.of(n, BLOCK)
    hardware = Hardware(device)
    sizes, block = (batch or 1, m, inner.stored, across.stored), hardware.sum_block(dtype, precision)
    product = Product(*sizes, dtype, out_dtype, transposed_b, epilogue, precision, block)
    if tile is not None:
        check_tile(product, tile)

    def build(tiling: Tiling) -> Design:
        with Design("matmul", device=device) as design:
            a = padded_input("a", dtype, *stack, m, inner)
            b = padded_input("b", dtype, *stack, *((across, inner) if transposed_b else (inner, across)))
            c, others = epilogue.declare("c", (*stack, m), across, dtype, out_dtype)
            rows = Parameter("rows", np.int32, bounds=(1, m)) if variable_rows else None
            if not stack:
                a, b, c = a[None], b[None], c[None]
            gemm(a, b, c, others, product._replace(rows=rows), tiling)
        return design

    plans = list(tilings(product._replace(rows=m if variable_rows else None), tile, hardware))
    return build(min(plans)[1]) if tile and plans else fastest(build, plans, hardware)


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
    require_counts(m=m, k=k)
    epilogue, packing = Epilogue(bias, scale, activation, residual, gated), Packing(bits, group) if bits else None
    if (packing or norm_eps is not None) and dtype is not bfloat16:
        raise refusal(f"with bits or norm_eps the vector must be bfloat16, not {np.dtype(dtype)}")
    if packing:
        packing.check(k)
    rows, inner = Padded.of(m, PANEL if packing else epilogue.unit(dtype, out_dtype)), Padded.of(k, per_word(dtype))
    if residual and k < BLOCK and not packing:
        inner = Padded.of(k, BLOCK)
    norm = None if norm_eps is None else Norm(k, norm_eps)
    product = MatrixVector(rows.stored, inner.stored, dtype, out_dtype, epilogue, packing, norm)
    as_row = Product(1, 1, inner.stored, rows.stored, dtype, out_dtype, True, epilogue, "exact", None)

    def build(plan: Cover | Tiling) -> Design:
        with Design("matvec", device=device) as design:
            a = design.input("a", packing.shape(m, k), np.int8) if packing else padded_input("a", dtype, rows, inner)
            x = padded_input("x", dtype, inner)
            y, others = epilogue.declare("y", (), rows, dtype, out_dtype)
            if isinstance(plan, Cover):
                gemv(a, [x, padded_input("gain", dtype, inner)] if norm else [x], y, others, product, plan)
            else:
                gemm(x[None, None], a[None], y[None, None], others, as_row, plan)
        return design

    hardware = Hardware(device)
    if product.suits(hardware):
        return fastest(build, gemv_tilings(product, hardware), hardware)
    if norm:
        raise refusal(f"a vector of {k} is too long for a core to take its norm", "call rms_norm first")
    return fastest(build, tilings(as_row, None, hardware), hardware)


def unpack_weights(m: int, k: int, *, bits: Bits = 4, group: int = 32, device: str = "npu2") -> Design:
    """`y` (k, m) is the transpose of the packed matrix `a` in bfloat16, for `matmul` to take as `b`."""
    require_counts(m=m, k=k)
    packing = Packing(bits, group)
    packing.check(k)

    def weights(blocks: Tile) -> Tile:
        integers, scales = packing.unpack(blocks)
        return iron.local(integers.shape, bfloat16, integers) * iron.local(scales.shape, bfloat16, scales)[:, None]

    with Design("unpack_weights", device=device) as design:
        a = design.input("a", packing.shape(m, k), np.int8)
        y = padded_output("y", bfloat16, k, Padded.of(m, PANEL)).reshape(k, -1, PANEL).transpose(1, 0, 2)
        lanes, count = min(len(a), 2 * design.columns, 8), largest_divisor(k // group, max(1, 128 // group))
        for lane in range(lanes):
            Stream.load(a[lane::lanes], (count, packing.block_bytes)).map(weights).store(y[lane::lanes])
    return design
