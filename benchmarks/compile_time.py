"""From a script to its xclbin as a whole process, with a cold cache and a warm one, in units of `import numpy`.

python -m benchmarks.compile_time [NAME ...]
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.measure import ENVIRONMENT, ROOT, ms, print_table, process_seconds

_BUILD = "import iron; program = iron.compile({}); program.xclbin, program.control_code"
_EXAMPLE = "iron.library.Example.load({!r}).design()"
_MATMUL = "iron.library.matmul({0}, {0}, {0}, dtype=iron.bfloat16, out_dtype='float32', tile=(64, 64, 32))"
_RUNS = 3


def designs() -> dict[str, str]:
    """The expression that makes each."""
    # C++ is compiled by AMD's tools, whose time is not ours.
    scripts = [
        path for path in sorted(ROOT.glob("programming_examples/*.py")) if "ExternalKernel" not in path.read_text()
    ]
    products = {f"matmul_{size}": _MATMUL.format(size) for size in (1024, 4096)}
    return products | {script.stem: _EXAMPLE.format(str(script)) for script in scripts}


def cold_and_warm(design: str) -> tuple[float, float]:
    command = [sys.executable, "-c", _BUILD.format(design)]
    colds = []
    with tempfile.TemporaryDirectory() as directory:
        for run in range(_RUNS):
            ENVIRONMENT["IRON_CACHE"] = str(Path(directory, str(run)))
            colds.append(process_seconds(command, runs=1))
        return min(colds), process_seconds(command, runs=_RUNS)


def rows(names: Sequence[str]) -> Iterator[list[str]]:
    for name, design in designs().items():
        if not names or name in names:
            unit, times = process_seconds([sys.executable, "-c", "import numpy"]), cold_and_warm(design)
            yield [name, *map(ms, times), *(f"{seconds / unit:.1f}" for seconds in times)]


def report(names: Sequence[str] = ()) -> None:
    print_table("Script to xclbin", ["Design", "Cold, ms", "Warm, ms", "Cold / NumPy", "Warm / NumPy"], rows(names))


if __name__ == "__main__":
    report(sys.argv[1:])
