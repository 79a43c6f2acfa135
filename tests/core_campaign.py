"""Compile many random cores, run each, and count those that differ from NumPy.

python tests/core_campaign.py FIRST STOP        In the simulator, and as machine code.
python tests/core_campaign.py FIRST STOP llvm   Also the LLVM form on this machine, which needs aiecc and Clang.

Even seeds give scalar code with indices and branches from data, and odd ones statements on whole tiles.
The devices take turns, two seeds at a time.
"""

import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import iron

sys.path.insert(0, str(Path(__file__).with_name("helpers")))
from host_cores import run_on_host
from kernels import DEVICES, assert_same
from random_bodies import random_body
from random_cores import random_core


def case_of(seed, device):
    if seed % 2 == 0:
        return random_core(seed, device)
    body = random_body(seed)
    return body.design(device), body.inputs(), body.expected()


def check(seed, device, on_host):
    design, inputs, expected = case_of(seed, device)
    program = iron.compile(design)
    for backend in ("sim", "vliw"):
        assert_same(program.run(backend=backend, **inputs)["y"], expected)
    if on_host:
        objects = {name.replace("x", "in"): array for name, array in inputs.items()}
        with TemporaryDirectory() as directory:
            assert_same(run_on_host(program, objects, Path(directory))["out"], expected)


def outcome(seed, on_host):
    """One word, and the details."""
    try:
        check(seed, DEVICES[seed // 2 % 2], on_host)
    except iron.SimulationError as error:
        return "failed", str(error)
    except iron.DesignError as error:
        return "refused", error.message
    except Exception:
        return "failed", traceback.format_exc(limit=-3)
    return "right", ""


def main(first, stop, form=None):
    warnings.simplefilter("ignore", iron.UncheckedWarning)
    counts = Counter()
    for seed in range(int(first), int(stop)):
        word, details = outcome(seed, form == "llvm")
        counts[word] += 1
        print(seed, word, details, flush=True)
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
