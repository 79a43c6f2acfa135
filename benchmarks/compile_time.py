"""From a script to its xclbin as a whole process, with a cold cache and a warm one, in units of `import numpy`.

python -m benchmarks.compile_time [NAME ...]
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence

from benchmarks.measure import ENVIRONMENT, ROOT, ms, print_table, process_seconds

_BUILD = "import iron; program = iron.compile({}); program.xclbin, program.control_code"
_EXAMPLE = "iron.library.Example.load({!r}).design()"
_MATMUL = "iron.library.matmul({0}, {0}, {0}, dtype=iron.bfloat16, out_dtype='float32', tile=(64, 64, 32))"
_RUNS = 7


def designs() -> dict[str, str]:
    """The expression that makes each."""
    # C++ is compiled by AMD's tools, whose time is not ours.
    scripts = [
        path for path in sorted(ROOT.glob("programming_examples/*.py")) if "ExternalKernel" not in path.read_text()
    ]
    products = {f"matmul_{size}": _MATMUL.format(size) for size in (1024, 4096)}
    return products | {script.stem: _EXAMPLE.format(str(script)) for script in scripts}


def least_times(design: str) -> list[float]:
    """Of `import numpy`, a cold build and a warm one. They take turns, so that other load meets them alike."""
    build, rounds = [sys.executable, "-c", _BUILD.format(design)], []
    for _ in range(_RUNS):
        with tempfile.TemporaryDirectory() as cache:
            ENVIRONMENT["IRON_CACHE"] = cache
            commands = [sys.executable, "-c", "import numpy"], build, build
            rounds.append([process_seconds(command, runs=1) for command in commands])
    del ENVIRONMENT["IRON_CACHE"]
    return [min(times) for times in zip(*rounds, strict=True)]


def rows(names: Sequence[str]) -> Iterator[list[str]]:
    for name, design in designs().items():
        if not names or name in names:
            unit, *times = least_times(design)
            yield [name, *map(ms, times), *(f"{seconds / unit:.1f}" for seconds in times)]


def report(names: Sequence[str] = ()) -> None:
    print_table("Script to xclbin", ["Design", "Cold, ms", "Warm, ms", "Cold / NumPy", "Warm / NumPy"], rows(names))


if __name__ == "__main__":
    report(sys.argv[1:])
