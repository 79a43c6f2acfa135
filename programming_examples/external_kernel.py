"""Call a C++ kernel from a core. Its NumPy twin lets the design simulate where Peano is not installed."""

import numpy as np
from numpy.typing import NDArray

import iron
from iron import Design, ObjectFifo, core, runtime_sequence
from iron.library import Example

TILE = 1024


def saturating_add(a: NDArray[np.int16], b: NDArray[np.int16], out: NDArray[np.int16], count: int) -> None:
    out[:count] = np.clip(a[:count].astype(np.int32) + b[:count], -32768, 32767)


def external_kernel(n: int = 16384, device: str = "npu2") -> Design:
    with Design("external_kernel", device=device) as design:
        arguments = iron.In((TILE,), np.int16), iron.In((TILE,), np.int16), iron.Out((TILE,), np.int16), np.int32
        source = "kernels/saturating_add.cc"
        kernel = iron.ExternalKernel("saturating_add", source, arguments, stack=512, twin=saturating_add)
        lefts, rights, sums = (ObjectFifo(name, (TILE,), np.int16) for name in ("lefts", "rights", "sums"))

        @core
        def add() -> None:
            for _ in iron.range(n // TILE):
                with lefts.consume() as x, rights.consume() as y, sums.produce() as z:
                    kernel(x, y, z, TILE)

        with runtime_sequence():
            lefts.fill(design.input("a", (n,), np.int16))
            rights.fill(design.input("b", (n,), np.int16))
            sums.drain(design.output("c", (n,), np.int16))
    return design


def reference(a: NDArray[np.int16], b: NDArray[np.int16]) -> dict[str, NDArray[np.int16]]:
    c = np.empty_like(a)
    for i in range(0, len(a), TILE):
        saturating_add(a[i : i + TILE], b[i : i + TILE], c[i : i + TILE], TILE)
    return {"c": c}


example = Example(external_kernel, reference, size="n")
if __name__ == "__main__":
    example.main()
