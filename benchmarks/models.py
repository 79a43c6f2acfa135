"""Whole models: what switching costs, and the gallery's estimated times. The gallery needs the extra "models".

python -m benchmarks.models [switching | gallery]
"""

import operator
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

import iron
from benchmarks.launch_cost import PatchingOnly
from benchmarks.measure import ENVIRONMENT, ROOT, ms, output_of, print_table
from iron import Design, bfloat16, library
from iron.report.model_profile import ModelProfile

DEVICES = ("npu1", "npu2")
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "SmolLM2, bf16": ("smollm2", {}),
    "SmolLM2, 4-bit": ("smollm2", {"bits": 4}),
    "Llama 1B's shapes, 4-bit": ("llama_1b", {}),
    "ResNet-18": ("resnet18", {}),
    "MiniLM": ("minilm", {}),
}


def switching(device: str) -> list[object]:
    """Four different operators of about 100 us each on the whole array, three times over."""
    rows, width = {"npu1": 320, "npu2": 1024}[device], 1024
    norm, softmax = library.rms_norm(rows, width, device=device), library.softmax(rows, width, device=device)
    product = library.matmul(rows // 2, 256, 512, dtype=bfloat16, out_dtype=bfloat16, device=device)
    add = library.elementwise(operator.add, (rows, width), dtype=bfloat16, inputs=("a", "b"), device=device)
    with Design("four operators", device=device) as design:
        x: iron.Tensor = design.input("x", (rows, width), bfloat16)
        w = design.input("w", (256, 512), bfloat16)
        for _ in range(3):
            normed = design.call(norm, x=x, gain=w[:2].reshape(-1))["y"]
            design.call(product, a=normed[: rows // 2, :256], b=w)
            x = design.call(add, a=design.call(softmax, x=normed)["y"], b=x)["y"]
    whole, parts = (
        iron.compile(design).profile(),
        [iron.compile(each).profile() for each in (norm, product, softmax, add)],
    )
    assert isinstance(whole, ModelProfile)
    on_array, launched = (3 * sum(getattr(part, name) for part in parts) for name in ("array_seconds", "seconds"))
    ratios = f"{whole.array_seconds / on_array:.2f}", f"{whole.seconds / launched:.2f}"
    return [device, round(on_array / 12 * 1e6), round(whole.switch_seconds / 12 * 1e6), *ratios]


def host_seconds(program: iron.Program) -> float:
    """For each decode at a new position in one block, with a back end that only patches the control code."""
    session = iron.Session(program.lowered, program.sequences, PatchingOnly(program), "none", 0)
    session.launch("decode", {"token": np.zeros(1, np.int32), "position": 0})
    start = time.process_time()
    for position in range(1, 64):
        session.launch("decode", {"token": np.array([position], np.int32), "position": position})
    return (time.process_time() - start) / 63


def measure(title: str, device: str) -> None:
    """Print a row for each runtime sequence. The weights are loaded before the clock starts."""
    sys.path.insert(0, str(ROOT / "programming_examples" / "models"))
    name, options = MODELS[title]
    script = import_module(name)
    if name != "llama_1b":
        weights = script.published()
        options = options | {"weights": script.stored(weights, options.get("bits")) if name == "smollm2" else weights}
    start = time.process_time()
    program = iron.compile(getattr(script, name)(device=device, **options))
    compiling = time.process_time() - start
    for sequence, entry in program.sequences.items():
        profile = entry.profile()
        assert isinstance(profile, ModelProfile)
        host = ms(host_seconds(program)) if (name, sequence) == ("smollm2", "decode") else ""
        times = f"{profile.seconds * 1e3:.3g}", f"{profile.switch_seconds / profile.seconds:.0%}"
        print(title, sequence, device, len(profile.steps), *times, f"{compiling:.1f}", host, sep="|")


def gallery() -> Iterator[list[str]]:
    """Each in a process of its own, with an empty cache."""
    for title in MODELS:
        for device in DEVICES:
            with tempfile.TemporaryDirectory() as cache:
                ENVIRONMENT["IRON_CACHE"] = cache
                output = output_of([sys.executable, "-m", "benchmarks.models", title, device])
            yield from (line.split("|") for line in output.splitlines())


def main(arguments: list[str]) -> None:
    if len(arguments) == 2:
        measure(*arguments)
    if arguments in ([], ["switching"]):
        header = ["Device", "An operator, us", "A switch, us", "Whole / parts, on the array", "With dispatch"]
        print_table("Switching, estimated", header, map(switching, DEVICES))
    if arguments in ([], ["gallery"]):
        header = ["Model", "Launch", "Device", "Steps", "Estimated ms", "Switching", "Compile, s", "Host, ms"]
        print_table("The gallery", header, gallery())


if __name__ == "__main__":
    main(sys.argv[1:])
