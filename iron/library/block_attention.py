"""Scaled dot-product attention with an online softmax, so that the scores never leave the cores.

A column works on one head at a time. Each of its cores holds a tile of queries, and the keys and values stream past
them all, a block at a time. Scores are kept with a column for each query, so that maxima and sums go lane by lane.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

import iron
from iron import Design, Index, ObjectFifo, Parameter, Tensor, Tile, bfloat16, runtime_sequence
from iron.library.choice import CALL_CYCLES, Demands, Hardware, Precision, fastest
from iron.library.online_softmax import HIDDEN, OnlineSoftmax, in_score_units
from iron.library.padding import Padded, padded_input, padded_output
from iron.library.replicas import Fifo, Replicas
from iron.library.sizes import (
    BLOCK,
    WORD,
    Cover,
    divided_up,
    itemsize,
    largest_divisor,
    per_word,
    refusal,
    require_counts,
)

_PIECE = 16
"""The most queries or keys in an object."""
_VALUE_BYTES = 8192
_SPARE_BYTES = 1024


class _Plan(NamedTuple):
    queries: Cover
    keys: Cover
    causal: bool
    precision: Precision
    block: tuple[int, int] | None
    """In which the matrix unit takes the weights, if it is used."""

    @property
    def piece(self) -> int:
        return min(_PIECE, self.queries.tile, self.keys.tile)

    def values(self, size: int) -> int:
        """The rows in an object. A whole block of them needs one buffer, since it arrives during the softmax."""
        most = _VALUE_BYTES // (size * itemsize(bfloat16))
        return self.keys.tile if self.keys.tile <= most else largest_divisor(self.keys.tile, most // 2)

    def steps(self, block: Index | int) -> Index | int:
        """How many blocks of keys a block of queries sees."""
        if not self.causal:
            return self.keys.steps
        needed = ((block + 1) * self.queries.step - 1) // self.keys.tile + 1
        return min(needed, self.keys.steps) if isinstance(needed, int) else iron.minimum(needed, self.keys.steps)


class _Share(NamedTuple):
    """What one column does."""

    heads: range
    blocks: range
    """Of queries."""

    def steps(self, plan: _Plan) -> int:
        """How many blocks of keys pass its cores."""
        return len(self.heads) * sum(int(plan.steps(block)) for block in self.blocks)


def attention(
    tokens: int,
    heads: int,
    size: int,
    *,
    kv_heads: int | None = None,
    causal: bool = False,
    variable_length: bool = False,
    precision: Precision = "exact",
    device: str = "npu2",
) -> Design:
    """`y = softmax(q @ k.T / sqrt(size)) @ v` for each head, in bfloat16.

    `q` and `y` are (tokens, heads, size), and `k` and `v` (tokens, kv_heads, size). Consecutive heads of `q` share a
    head of `k` and `v`. With `causal`, a token sees only itself and those before it. `variable_length` adds a
    parameter `length`, and hides the keys from there on.
    """
    shared, head = check_heads(tokens, heads, size, kv_heads)
    size = head.stored

    def build(plan: _Plan) -> Design:
        with Design("attention", device=device) as design:
            q = padded_input("q", bfloat16, tokens, heads, head)
            k, v = (padded_input(name, bfloat16, tokens, shared, head) for name in "kv")
            y = padded_output("y", bfloat16, tokens, heads, head)
            length = Parameter("length", np.int32, bounds=(1, tokens)) if variable_length else None
            cores = Replicas("attend")
            for col, share in enumerate(_shares(heads, plan, design.columns)):
                # A core has two channels, so the queries come before the keys on one FIFO.
                keys = ObjectFifo(f"k{col}", (plan.piece, size), bfloat16)
                values = ObjectFifo(
                    f"v{col}", (plan.values(size), size), bfloat16, 1 if plan.values(size) == plan.keys.tile else 2
                )
                shape = plan.queries.tile, size
                parts = [ObjectFifo(f"y{col}_{row}", shape, bfloat16, depth=1) for row in range(plan.queries.lanes)]
                for row, out in enumerate(parts):
                    kind = row, len(share.heads), share.blocks if causal else len(share.blocks)
                    program = partial(_attend, plan=plan, share=share, row=row, length=length, head=head)
                    cores.add(kind, program, [keys, values, out], (col, 2 + row))
                with runtime_sequence():
                    _move([q, k, v, y], keys, values, ObjectFifo.join(parts, depth=2, name=f"y{col}"), plan, share)
        return design

    hardware = Hardware(device)
    return fastest(build, _plans(tokens, heads, size, causal, precision, hardware), hardware)


def check_heads(tokens: int, heads: int, size: int, kv_heads: int | None) -> tuple[int, Padded]:
    """The number of heads of the keys and values, and the size of a head."""
    shared = heads if kv_heads is None else kv_heads
    require_counts(tokens=tokens, heads=heads, size=size, kv_heads=shared)
    if heads % shared:
        raise refusal(f"{heads} heads cannot share {shared} heads of keys evenly", "kv_heads must divide heads")
    return shared, Padded.of(size, per_word(bfloat16), BLOCK)


def _plans(
    tokens: int, heads: int, size: int, causal: bool, precision: Precision, hardware: Hardware
) -> Iterator[tuple[float, _Plan]]:
    """Those that seem to fit, with their least times."""
    sides, row_bytes = [1 << n for n in range(8) if 1 << n <= tokens], size * itemsize(bfloat16)
    shape = hardware.multiply_shape(bfloat16, precision)
    for height, width in product(sides, sides):
        is_blocked = shape and not (width % shape[1] or size % shape[1] or height % shape[2])
        block = (shape[1], shape[2]) if shape and is_blocked else None
        plan = _Plan(Cover.spread(tokens, height, hardware.rows), Cover(tokens, width), causal, precision, block)
        rows = height * (3 if height == size == width else 4) + min(width, 2 * plan.values(size)) + 2 * plan.piece
        tiles = width * (WORD + itemsize(bfloat16)) + 6 * WORD * (block[0] if block else 1)
        if rows * row_bytes + height * tiles + _SPARE_BYTES > hardware.core_memory:
            continue
        shares = _shares(heads, plan, hardware.columns)
        steps = [share.steps(plan) for share in shares]
        blocks = max(len(share.heads) * len(share.blocks) for share in shares)
        products = width // plan.piece * hardware.product_cycles((plan.piece, size, height), bfloat16, precision)
        products += (
            width // plan.values(size) * hardware.product_cycles((size, plan.values(size), height), bfloat16, precision)
        )
        softmax = height * width + height * size / 3 + 10 * CALL_CYCLES
        demands = Demands(
            core_cycles=max(steps) * (products + softmax) + blocks * 3 * height * size,
            stream_bytes=(max(steps) * width + blocks * plan.queries.step) * row_bytes,
            host_bytes=hardware.charged(2 * sum(steps) * width * row_bytes, row_bytes),
            descriptors=4 * len(shares) * (blocks if causal or plan.keys.overlap else 1),
            early_descriptors=2 * len(shares),
        )
        yield hardware.seconds(demands), plan


def _shares(heads: int, plan: _Plan, columns: int) -> list[_Share]:
    """Columns divide the heads, and also the blocks where that evens out the work."""
    blocks = plan.queries.steps

    def split(ways: int) -> list[_Share]:
        lanes = divided_up(heads, divided_up(heads, columns // ways))
        pairs = product(range(ways), range(lanes))
        return [_Share(range(lane, heads, lanes), range(way, blocks, ways)) for way, lane in pairs]

    splits = map(split, range(1, min(columns, blocks) + 1))
    return min(splits, key=lambda shares: max(share.steps(plan) for share in shares))


def _move(tensors: list[Tensor], keys: Fifo, values: Fifo, results: Fifo, plan: _Plan, share: _Share) -> None:
    q, k, v, y = tensors
    group, lanes = q.shape[1] // k.shape[1], plan.queries.lanes
    for block, head in product(share.blocks, share.heads):
        own = plan.queries.runs(block * lanes, (block + 1) * lanes)
        for run in own:
            keys.fill(q[run, head])
        for run in plan.keys.runs(0, int(plan.steps(block))):
            keys.fill(k[run, head // group])
            values.fill(v[run, head // group])
        for run in own:
            results.drain(y[run, head])


def _attend(
    keys: Fifo,
    values: Fifo,
    out: Fifo,
    plan: _Plan,
    share: _Share,
    row: int,
    length: Parameter[np.int32] | None,
    head: Padded,
) -> None:
    """The program of the core in one row."""
    (height, size), piece, width = out.shape, plan.piece, plan.keys.tile
    # Whole rows suit both the products and the softmax, where there is no matrix unit.
    layout = None if plan.block else iron.tiled(1, height)
    scores, weights = (iron.local((width, height), dtype, layout=layout) for dtype in (np.float32, bfloat16))

    def one_block(block: Index, y: Tile) -> None:
        # Buffers of the same shape are used a second time.
        is_square = height == size == width
        queries = y if is_square else iron.local((size, height), bfloat16)
        results = weights if is_square else queries
        queries[:] = 0
        for turn in iron.range(plan.queries.lanes):
            for first in iron.range(0, height, piece):
                with keys.consume() as x, iron.when(turn == row):
                    queries[:, first : first + piece] = x.T
        queries[:] = in_score_units(queries, head.given)
        sums = iron.local((size, height), np.float32, layout=layout)
        softmax = OnlineSoftmax(scores, weights, sums, plan.block)
        for step in iron.range(plan.steps(block)):
            for first in iron.range(0, width, piece):
                with keys.consume() as x:
                    scores[first : first + piece] = iron.matmul(x, queries, precision=plan.precision)
            first_query = iron.minimum(block * plan.queries.step + row * height, plan.queries.size - height)
            _hide(scores, plan, step * width, first_query, length)
            softmax.take_scores()
            for first in iron.range(0, width, values.shape[0]):
                with values.consume() as x:
                    sums[:] = iron.matmul(x.T, weights[first : first + len(x)], acc=sums, precision=plan.precision)
        softmax.finish(results)
        y[:] = results.T

    for block in iron.range(share.blocks.start, share.blocks.stop, share.blocks.step):
        for _ in iron.range(len(share.heads)):
            with out.produce() as y:
                one_block(block, y)


def _hide(scores: Tile, plan: _Plan, first_new: Index, first_query: Index, length: Parameter[np.int32] | None) -> None:
    """Take out the keys that a block repeats since it moved back, those after each query, and those past the length."""
    if not (plan.causal or plan.keys.overlap or length is not None):
        return
    (width, height), tokens = scores.shape, plan.keys.size
    end = first_new + width
    is_cut: Tile = end > (tokens if length is None else length.read())
    if plan.causal:
        is_cut = is_cut | (end > first_query + 1)
    with iron.when(is_cut):
        places = iron.constant(np.arange(max(width, height), dtype=np.int32))
        last = iron.local((height,), np.int32, tokens - 1 if length is None else length.read() - 1)
        if plan.causal:
            last[:] = iron.minimum(last, places[:height] + first_query)
        key = iron.local((width,), np.int32, places[:width] + iron.minimum(first_new, tokens - width))
        key[:] = iron.where(key >= first_new, key, tokens)
        scores[:] = iron.where(key[:, None] <= last, scores, HIDDEN)
