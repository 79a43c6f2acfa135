"""Each statement of a core that vectorises, run as a vector function and compared with NumPy's result."""

import numpy as np
from kernels import assert_same, positions, sample, value_of

import iron
from iron.codegen.vector import evaluate
from iron.codegen.vector.vectorise import TARGETS, vectorise
from iron.ir import arithmetic
from iron.ir import program as ir
from iron.ir.kernel import Let, Loop, Store


def check_statements(design, inputs=None):
    """Runs the core's arithmetic in NumPy, and each statement that vectorises both ways. Returns the functions."""
    (image,) = iron.compile(design).design.cores.values()
    buffers, target = image.kernel.buffers, TARGETS[design.graph().device.generation]
    rng, functions, scalars, trips = np.random.default_rng(0), {}, {}, {}
    memory = [sample(rng, -(-b.nbytes // 32) * 32 // b.dtype.itemsize, b.dtype, specials=False) for b in buffers]
    for array, buffer in zip(memory, buffers, strict=True):
        if inputs and f"x{buffer.port}" in inputs:
            array[: buffer.size] = inputs[f"x{buffer.port}"].ravel()

    def store(stmt):
        dest = stmt.dest.buffer
        actual, expected = memory[dest].copy(), value_of(stmt.value, buffers, memory, scalars)
        memory[dest][positions(stmt.dest, buffers[dest], scalars)] = expected
        try:
            call = functions[stmt] = functions.get(stmt) or vectorise(stmt, buffers, target, trips)
        except ir.Unsupported:
            return
        arrays = [(actual if p.buffer == dest else memory[p.buffer]).view(np.uint8) for p in call.pointers]
        offsets = [int(pointer.offset.evaluate(scalars)) for pointer in call.pointers]
        bits = [int.from_bytes(arithmetic.evaluate(expr, scalars).tobytes(), "little") for expr in call.scalars]
        evaluate.run(call.function, list(zip(arrays, offsets, strict=True)), bits)
        assert_same(actual, memory[dest])

    def block(body):
        for stmt in body:
            if isinstance(stmt, Let):
                scalars[stmt.name] = value_of(stmt.value, buffers, memory, scalars)
            elif isinstance(stmt, Store):
                store(stmt)
            elif isinstance(stmt, Loop):
                trips[stmt.variable] = stmt.trips.const
                for trip in range(stmt.trips.const):
                    scalars[stmt.variable] = trip
                    block(stmt.body)

    with np.errstate(all="ignore"):
        block(image.kernel.body)
    return [call.function for call in functions.values()]
