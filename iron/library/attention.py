"""Scaled dot-product attention with an online softmax, so that the scores never leave the cores.

A column works on one head at a time. Each of its cores holds a tile of queries, and the keys and values stream past
them all, a block at a time. Scores are kept with a column for each query, so that maxima and sums go lane by lane.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

import iron
from iron import Design, Index, ObjectFifo, Tensor, Tile, bfloat16, runtime_sequence
from iron.library.replicas import Fifo, Replicas
from iron.library.sizes import Cover, require_counts, require_words

_LOWEST = -1e30


class _Share(NamedTuple):
    """What one column does."""

    heads: range
    blocks: range
    """Of queries."""


def attention(
    tokens: int, heads: int, size: int, *, kv_heads: int | None = None, causal: bool = False, device: str = "npu2"
) -> Design:
    """`y = softmax(q @ k.T / sqrt(size)) @ v` for each head, in bfloat16.

    `q` and `y` are (tokens, heads, size), and `k` and `v` (tokens, kv_heads, size). Consecutive heads of `q` share a
    head of `k` and `v`. With `causal`, a token sees only itself and those before it.
    """
    with Design("attention", device=device) as design:
        kv_heads = heads if kv_heads is None else kv_heads
        require_counts(tokens=tokens, heads=heads, size=size, kv_heads=kv_heads)
        require_words("each head", size, bfloat16)
        if heads % kv_heads:
            raise design.error(
                f"{heads} heads cannot share {kv_heads} heads of keys evenly", "kv_heads must divide heads"
            )
        q = design.input("q", (tokens, heads, size), bfloat16)
        k, v = (design.input(name, (tokens, kv_heads, size), bfloat16) for name in "kv")
        y = design.output("y", q.shape, bfloat16)
        cover = _cover(tokens, size)
        cores = Replicas("attend")
        for col, share in enumerate(_shares(heads, cover.steps)):
            # A core has two channels, so the queries come before the keys on one FIFO.
            keys, values = (ObjectFifo(f"{name}{col}", (cover.tile, size), bfloat16) for name in "kv")
            parts = [ObjectFifo(f"y{col}_{row}", keys.shape, bfloat16, depth=1) for row in range(cover.lanes)]
            for row, out in enumerate(parts):
                kind = row, len(share.heads), share.blocks if causal else len(share.blocks)
                program = partial(_attend, cover=cover, share=share, row=row, causal=causal)
                cores.add(kind, program, [keys, values, out], (col, 2 + row))
            with runtime_sequence():
                _move([q, k, v, y], keys, values, ObjectFifo.join(parts, name=f"y{col}"), cover, share, causal)
    return design


def _cover(tokens: int, size: int) -> Cover:
    """The tokens in blocks, with a tile for each core of a column."""
    design = Design.current()
    fitting = [tile for tile in (32, 16, 8, 4, 2) if tile * (16 * size + 6 * design.rows * tile) < design.core_memory]
    tile = next((each for each in fitting if each <= tokens), 1)
    return Cover(tokens, tile, min(design.rows, -(-tokens // tile)))


def _shares(heads: int, blocks: int) -> list[_Share]:
    """Columns divide the heads, and also the blocks where that evens out the work."""
    columns = Design.current().columns
    splits = [(min(heads, columns // ways), ways) for ways in range(1, min(columns, blocks) + 1)]
    lanes, ways = min(splits, key=lambda split: -(-heads // split[0]) * -(-blocks // split[1]))
    lanes = -(-heads // -(-heads // lanes))
    return [
        _Share(range(lane, heads, lanes), range(way, blocks, ways)) for way, lane in product(range(ways), range(lanes))
    ]


def _move(
    tensors: list[Tensor], keys: Fifo, values: Fifo, results: Fifo, cover: Cover, share: _Share, causal: bool
) -> None:
    q, k, v, y = tensors
    group = q.shape[1] // k.shape[1]

    def tiles(first: int, stop: int) -> list[slice]:
        """The tokens of some blocks. A tile that would stick out moves back."""
        whole = min(stop * cover.lanes, cover.size // cover.tile)
        runs = [slice(first * cover.step, whole * cover.tile)] if whole > first * cover.lanes else []
        return runs + [slice(cover.size - cover.tile, cover.size) for _ in range(whole, stop * cover.lanes)]

    for block, head in product(share.blocks, share.heads):
        for run in tiles(block, block + 1):
            keys.fill(q[run, head])
        for run in tiles(0, block + 1 if causal else cover.steps):
            keys.fill(k[run, head // group])
            values.fill(v[run, head // group])
        for run in tiles(block, block + 1):
            results.drain(y[run, head])


def _attend(keys: Fifo, values: Fifo, out: Fifo, cover: Cover, share: _Share, row: int, causal: bool) -> None:
    """The program of the core in one row."""
    tile, size = keys.shape
    queries = iron.local((size, tile), bfloat16)
    scores, weights = iron.local((cover.step, tile), np.float32), iron.local((cover.step, tile), bfloat16)
    for block in iron.range(share.blocks.start, share.blocks.stop, share.blocks.step):
        steps = block + 1 if causal else cover.steps
        for _ in iron.range(len(share.heads)):
            for turn in iron.range(cover.lanes):
                with keys.consume() as x, iron.when(turn == row):
                    queries[:] = x.T * size**-0.5
            peak, total = iron.local((tile,), bfloat16, _LOWEST), iron.local((tile,), np.float32)
            sums = iron.local((size, tile), np.float32)
            for step in iron.range(steps):
                for first in iron.range(0, cover.step, tile):
                    with keys.consume() as x:
                        scores[first : first + tile] = iron.matmul(x, queries)
                if causal or cover.overlap:
                    with iron.when(step == steps - 1):
                        _hide(scores, cover, step * cover.step, block * cover.step + row * tile if causal else None)
                higher = iron.local((tile,), bfloat16, iron.maximum(peak, scores.astype(bfloat16).max(0)))
                weights[:] = iron.exp((scores - higher).astype(bfloat16))
                decay = iron.local((tile,), bfloat16, iron.exp(peak - higher))
                total[:] = total * decay + weights.sum(0)
                sums *= decay
                peak[:] = higher
                for first in iron.range(0, cover.step, tile):
                    with values.consume() as x:
                        sums[:] = iron.matmul(x.T, weights[first : first + tile], acc=sums)
            total[:] = 1 / total
            sums *= total
            with out.produce() as y:
                y[:] = sums.T


def _hide(scores: Tile, cover: Cover, first_key: Index, first_query: Index | None) -> None:
    """Take out the keys that a tile repeats since it moved back, and with `first_query` those after each query."""
    last, places = cover.size - cover.tile, iron.constant(np.arange(cover.tile, dtype=np.int32))
    for first in iron.range(0, cover.step, cover.tile):
        key = iron.minimum(first_key + first, last) + places[:, None]
        seen: Tile = key >= first_key + first
        if first_query is not None:
            seen = seen & (key <= iron.minimum(first_query, last) + places)
        part = scores[first : first + cover.tile]
        part[:] = iron.where(seen, part, _LOWEST)
