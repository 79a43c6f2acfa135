"""A design together with the arguments and the NumPy answer that check it."""

from __future__ import annotations

import inspect
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import numpy.typing as npt
from msgspec import Struct, field

import iron
from iron import Design
from iron.library.sizes import wide

Array = npt.NDArray[np.generic]
Sampler = Callable[["np.random.Generator", tuple[int, ...]], npt.ArrayLike]


class Example(Struct, frozen=True):
    """Describes one launch on a freshly loaded array."""

    design: Callable[..., Design]
    """Callable with no arguments, and takes `device`."""
    reference: Callable[..., Mapping[str, Array]]
    """Takes the launch's arguments by name, and returns its outputs by name."""
    size: str | None = None
    """The argument of `design` that the work grows in proportion to."""
    given: Mapping[str, float | Sampler] = field(default_factory=dict)
    """The value of each parameter, and how to draw any input that cannot be just any numbers."""
    tolerance: float = 0
    """The error allowed in an element, as a share of its size plus the root mean square of its tensor."""

    def scaled(self, times: int) -> dict[str, int]:
        """Arguments of `design` for so many times the work."""
        return {self.size: inspect.signature(self.design).parameters[self.size].default * times} if self.size else {}

    def arguments(self, design: Design, seed: int = 0) -> dict[str, object]:
        """A launch's inputs and parameters. Floats are standard normal, and integers span their type."""
        rng, arguments = np.random.default_rng(seed), dict[str, object](self.given)
        for name, tensor in design.tensors.items():
            if tensor.role not in ("input", "inout"):
                continue
            if callable(sampler := self.given.get(name)):
                values = sampler(rng, tensor.given_shape)
            elif wide(tensor.dtype.type) is np.float32:
                values = rng.standard_normal(tensor.given_shape, np.float32)
            else:
                values = rng.integers(1 << 32, size=tensor.given_shape, dtype=np.uint32)
            arguments[name] = np.asarray(values).astype(tensor.dtype)
        return arguments

    def compare(self, outputs: Mapping[str, Array], arguments: Mapping[str, object]) -> None:
        """Raise AssertionError unless the outputs are those of the reference."""
        expected = self.reference(**arguments)
        np.testing.assert_equal(sorted(outputs), sorted(expected))
        for name, values in expected.items():
            got, wanted = outputs[name].astype(np.float64), values.astype(np.float64)
            floor = self.tolerance * float(np.sqrt(np.mean(wanted**2)))
            np.testing.assert_allclose(got, wanted, self.tolerance, floor, equal_nan=False, err_msg=name, strict=True)

    def check(self, device: str = "npu2", backend: str = "sim", **options: object) -> iron.Program:
        """Compile the design with these arguments, launch it once and compare."""
        design = self.design(device=device, **options)
        program, arguments = iron.compile(design), self.arguments(design)
        with program.load(backend) as session:
            self.compare(session.run(**arguments), arguments)
        return program

    def main(self) -> None:
        """The command line of a script."""
        import argparse

        parser = argparse.ArgumentParser(description="Run this example, and compare it with NumPy.")
        parser.add_argument("devices", nargs="*", default=["npu1", "npu2"], metavar="DEVICE")
        parser.add_argument("--backend", default="sim")
        options = parser.parse_args()
        agreement = f"within {self.tolerance:g} of" if self.tolerance else "equal to"
        for device in options.devices:
            try:
                size = len(self.check(device, options.backend).control_code)
            except iron.IronError as error:
                parser.exit(1, f"{error}\n")
            print(f"{device}: {agreement} NumPy on back end {options.backend!r}, with {size} bytes of control code")

    @staticmethod
    def load(script: str | Path) -> Example:
        """The `example` that a script defines."""
        example: Example = runpy.run_path(str(script))["example"]
        return example


def matmul_by_tiles(a: Array, b: Array, tile: tuple[int, int, int]) -> npt.NDArray[np.number]:
    """`a @ b` for a reference: a plain loop over (m, k, n) tiles, summed in int32 or float32 as a core does."""
    total: type[np.number] = np.float32 if wide(a.dtype.type) is np.float32 else np.int32
    c, (tm, tk, tn) = np.zeros((len(a), b.shape[1]), total), tile
    for i in range(0, len(a), tm):
        for j in range(0, b.shape[1], tn):
            for p in range(0, len(b), tk):
                x, y = a[i : i + tm, p : p + tk], b[p : p + tk, j : j + tn]
                c[i : i + tm, j : j + tn] += x.astype(total, copy=False) @ y.astype(total, copy=False)
    return c
