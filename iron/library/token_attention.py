"""Attention for one new token, which is as fast as the cache of keys and values can be read.

A core takes one head of the cache and all the queries that share it, with a lane for each key. A team of cores shares
one stream of keys and one of values, so a launch needs few descriptors.
"""

from functools import partial

import numpy as np

import iron
from iron import Design, Index, ObjectFifo, Parameter, Tile, bfloat16, runtime_sequence
from iron.library.block_attention import check_heads
from iron.library.online_softmax import HIDDEN, OnlineSoftmax, in_score_units
from iron.library.padding import Padded, padded_input, padded_output
from iron.library.replicas import Fifo, Replicas, joined
from iron.library.sizes import Cover, largest_divisor, refusal, rounded_up

BLOCK = 64
"""The keys that are taken at once."""
_ROWS = 4
"""Products are fastest with a multiple of so many rows."""
_LARGEST_OBJECT = 4096
"""Elements."""


def decode_attention(
    context: int,
    heads: int,
    size: int,
    *,
    kv_heads: int | None = None,
    variable_blocks: bool = False,
    device: str = "npu2",
) -> Design:
    """`attention` for the query `q` (heads, size), over the first `length` rows of `k` and `v`.

    Those are (context, kv_heads, size), and `length` is a parameter. All of them are read, so a new length only patches
    the control code. `variable_blocks` adds a parameter `blocks`, which says how many blocks of 64 rows to read.
    """
    shared, head = check_heads(context, heads, size, kv_heads)
    size = head.stored
    if variable_blocks and context % BLOCK:
        raise refusal(f"with variable_blocks the context must be a multiple of {BLOCK}, not {context}")
    with Design("decode_attention", device=device) as design:
        q = padded_input("q", bfloat16, heads, head).reshape(shared, -1, size)
        k, v = (padded_input(name, bfloat16, context, shared, head) for name in "kv")
        y = padded_output("y", bfloat16, heads, head).reshape(q.shape)
        length = Parameter("length", np.int32, bounds=(1, context))
        tile = min(context, largest_divisor(BLOCK, _LARGEST_OBJECT // size))
        cover, group = Cover(context, tile), q.shape[1]
        steps: Index | int = cover.steps
        if variable_blocks:
            steps = Parameter("blocks", np.int32, bounds=(1, context // BLOCK)) * (BLOCK // tile)
        team = largest_divisor(shared, design.rows)
        teams = largest_divisor(shared // team, design.columns)
        cores = Replicas("attend")
        program = partial(_attend, cover=cover, steps=steps, passes=shared // (teams * team), length=length, head=head)
        for number in range(teams):
            keys: Fifo = ObjectFifo(f"k{number}", (tile, team * size), bfloat16)
            values: Fifo = ObjectFifo(f"v{number}", keys.shape, bfloat16)
            parts = [ObjectFifo(f"y{number}_{row}", (group, size), bfloat16, depth=1) for row in range(team)]
            for own_keys, own_values, out in zip(keys.split(team, 1), values.split(team, 1), parts, strict=True):
                cores.add(None, program, [own_keys, own_values, out])
            results = joined(parts, f"y{number}")
            with runtime_sequence():
                for first in iron.range(number * team, shared, teams * team):
                    own = slice(first, first + team)
                    # The queries come first, and keys fill up their last object.
                    keys.fill(q[own].transpose(1, 0, 2))
                    if group % tile:
                        keys.fill(k[: -group % tile, own])
                    for run in [slice(steps * tile)] if variable_blocks else cover.runs(0, cover.steps):
                        keys.fill(k[run, own])
                        values.fill(v[run, own])
                    results.drain(y[own])
    return design


def _attend(
    keys: Fifo,
    values: Fifo,
    out: Fifo,
    cover: Cover,
    steps: Index | int,
    passes: int,
    length: Parameter[np.int32],
    head: Padded,
) -> None:
    """The program of a core."""
    (group, size), tile = out.shape, cover.tile
    rows, places = rounded_up(group, _ROWS), iron.constant(np.arange(tile, dtype=np.int32))
    scores, weights = iron.local((rows, tile), np.float32), iron.local((rows, tile), bfloat16)
    for _ in iron.range(passes):
        queries = iron.local((rows, size), bfloat16)
        for first in range(0, group, tile):
            with keys.consume() as x:
                count = min(tile, group - first)
                queries[first : first + count] = x[:count]
        queries[:] = in_score_units(queries, head.given)
        sums = iron.local((rows, size), np.float32)
        softmax = OnlineSoftmax(scores.T, weights.T, sums.T)
        for step in iron.range(steps):
            with keys.consume() as x, values.consume() as w, iron.when(step * tile < length.read()):
                scores[:] = iron.matmul(queries, x.T)
                key: Tile = places + iron.minimum(step * tile, cover.size - tile)
                scores[:] = iron.where((key >= step * tile) & (key < length.read()), scores, HIDDEN)
                softmax.take_scores()
                sums[:] = iron.matmul(weights, w, acc=sums)
        softmax.finish(queries.T)
        with out.produce() as y:
            y[:] = queries[:group]
