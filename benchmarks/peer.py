"""mlir-aie on its own examples, beside iron on the same work. Only iron compiles the cores.

It needs an optimised aiecc on PATH, MLIR_AIE_EXAMPLES set to mlir-aie's programming_examples, and MLIR_AIE_EMIT
set to a command that runs one of those scripts, given with its arguments, and prints its MLIR.
"""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import ms, output_of, print_table, process_seconds
from benchmarks.stages import quickest

RECORDED_IMPORT_NUMPY = 0.13
"""Seconds, on the machine that gave each workload's recorded figures with mlir-aie 3ca0193ce, built with -O2."""


class Workload(NamedTuple):
    name: str
    theirs: str
    ours: str
    """The arguments of `iron build`."""
    design: str
    """The same as a Python expression."""
    recorded_seconds: float
    """Their script and then aiecc, as far as the control code and the configuration."""
    recorded_bytes: int
    """Of their control code."""


def example(name: str, **options: int) -> str:
    """The expression that makes a design of the gallery."""
    return f"iron.library.Example.load('programming_examples/{name}.py').design(**{options})"


def _from_gallery(title: str, theirs: str, name: str, seconds: float, nbytes: int, **options: int) -> Workload:
    ours = [f"programming_examples/{name}.py", *(f"-D{option}={value}" for option, value in options.items())]
    return Workload(title, theirs, " ".join(ours), example(name, **options), seconds, nbytes)


def _whole_array(size: int, device: str, seconds: float, nbytes: int) -> Workload:
    array = {"npu1": "npu --n-aie-cols 4", "npu2": "npu2 --n-aie-cols 8"}[device]
    return Workload(
        f"Whole-array matmul, {size} cubed, {device}",
        f"basic/matrix_multiplication/whole_array/whole_array.py --dev {array} -M {size} -K {size} -N {size} "
        "-m 64 -k 64 -n 32 --dtype_in bf16 --dtype_out f32",
        f"iron.library:matmul -Dm={size} -Dk={size} -Dn={size} -Ddtype=bf16 -Dout_dtype=f32 -Dtile=64x64x32 "
        f"-Ddevice={device}",
        f"iron.library.matmul({size}, {size}, {size}, dtype=iron.bfloat16, out_dtype=np.float32, "
        f"tile=(64, 64, 32), device={device!r})",
        seconds,
        nbytes,
    )


_EDGES = "vision/edge_detect/edge_detect.py --dev npu2 -W 1920 -H 1080"
_SINGLE_CORE = (
    "basic/matrix_multiplication/single_core/single_core.py --dev npu2 -M 512 -K 512 -N 512 -m 32 -k 32 -n 32 "
    "--dtype_in i16 --dtype_out i32"
)
WORKLOADS = (
    _from_gallery("Scale a vector", "basic/vector_scalar_mul/vector_scalar_mul.py --dev npu2", "scale", 1.08, 420),
    _from_gallery("Edge detection, 1920 x 1080", _EDGES, "edge_detect", 1.25, 300),
    _from_gallery("ResNet bottleneck", "ml/bottleneck/bottleneck.py --dev npu2", "resnet_bottleneck", 1.28, 420),
    _from_gallery("Softmax", "ml/softmax/softmax.py --dev npu2", "softmax", 1.5, 4560),
    _from_gallery("Single-core matmul, 512 cubed", _SINGLE_CORE, "matmul_single_core", 1.17, 5168, m=512, k=512, n=512),
    _whole_array(2048, "npu1", 1.84, 10320),
    _whole_array(1024, "npu2", 2.83, 8400),
    _whole_array(2048, "npu2", 2.87, 16784),
    _whole_array(4096, "npu2", 3.29, 33552),
)


def has_aiecc() -> bool:
    return shutil.which("aiecc") is not None


def lowering_seconds(mlir: str, folder: Path, runs: int = 3) -> float:
    """aiecc as a whole process, as far as the control code. Writing the configuration is left out."""
    (folder / "peer.mlir").write_text(mlir)
    command = ["aiecc", "--no-progress", "--output-dir=peer", "--get=insts_{0}.bin", "peer.mlir"]
    return process_seconds(command, directory=folder, runs=runs)


def _in_process(spec: str, *defines: str) -> float:
    from benchmarks.headlines import build
    from iron.cli.designs import bind_defines, find_function
    from iron.cli.values import assignments

    function = find_function(spec)
    options = bind_defines(function, assignments([define.removeprefix("-D") for define in defines], "-D"))
    return quickest(lambda: build(function(**options)), budget=1.5)  # type: ignore[arg-type]


def _rows(examples: Path, emit: list[str]) -> Iterator[list[object]]:
    with tempfile.TemporaryDirectory() as empty:
        fixed = lowering_seconds("module { aie.device(npu2) { aie.runtime_sequence() {} } }", Path(empty))
    for name, theirs, ours, *_ in WORKLOADS:
        with tempfile.TemporaryDirectory() as temporary:
            folder, (script, *arguments) = Path(temporary), theirs.split()
            front_end: list[str | Path] = [*emit, examples / script, *arguments]
            tracing = process_seconds(front_end, directory=folder)
            lowering = lowering_seconds(output_of(front_end, folder), folder)
            whole = process_seconds([sys.executable, "-m", "iron", "build", *ours.split(), "-o", folder], runs=5)
            inside = _in_process(*ours.split())
            sizes = [next(folder.glob(pattern)).stat().st_size for pattern in ("insts.bin", "peer/insts_*.bin")]
        yield [
            name,
            f"{ms(inside)} / {ms(lowering - fixed)} = {(lowering - fixed) / inside:.1f}x",
            f"{ms(whole)} / {ms(tracing + lowering)} = {(tracing + lowering) / whole:.1f}x",
            f"{sizes[0]} / {sizes[1]} = {sizes[0] / sizes[1]:.2f}",
        ]


def report() -> None:
    examples, emit = os.environ.get("MLIR_AIE_EXAMPLES"), os.environ.get("MLIR_AIE_EMIT")
    if not (has_aiecc() and examples and emit):
        print(f"\nNot compared with mlir-aie. {(__doc__ or '').partition(chr(10) * 2)[2]}")
        return
    header = ["Workload", "In process, ms", "Whole process, ms", "Control code, bytes"]
    print_table("iron / mlir-aie", header, _rows(Path(examples), shlex.split(emit)))
