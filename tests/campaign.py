"""Compile many random designs, run each from its image, and count what is wrong or refused.

python tests/campaign.py FIRST STOP [DEVICE ...]
"""

import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np

import iron

sys.path.insert(0, str(Path(__file__).with_name("helpers")))
from crowded_cores import crowded_cores
from random_designs import random_design
from step_designs import chained_model


def case_of(seed, device):
    if seed % 8 == 7:
        return chained_model(seed, device)
    if seed % 8 == 4:
        return crowded_cores(seed, device)
    return random_design(seed, device, storage=seed % 4 > 0, launches=seed % 4 > 1)


def outcome(seed, device):
    """One word, and the details."""
    start = time.process_time()
    try:
        case = case_of(seed, device)
        program = iron.compile(case.design)
    except iron.DesignError as error:
        if "or leave the depth to the compiler" in str(error):
            return "hanging at their pinned depths", ""
        return "refused", f"after {time.process_time() - start:.1f} s: {error.message}"
    with program.load("vliw", seed=seed if seed % 3 == 0 else None) as session:
        for _ in range(2):
            results = session.run(**case.inputs)
            if wrong := [name for name, value in case.expected.items() if not np.array_equal(results[name], value)]:
                return "wrong", str(wrong)
    return "right", ""


def main(first, stop, *devices):
    devices, counts = devices or ("npu1", "npu2"), Counter()
    for seed in range(int(first), int(stop)):
        device = devices[seed // 8 % len(devices)]
        try:
            word, details = outcome(seed, device)
        except Exception:
            word, details = "failed", traceback.format_exc(limit=-2)
        counts[word] += 1
        if details:
            print(seed, device, word, details, flush=True)
    print(", ".join(f"{count} {word}" for word, count in counts.most_common()))
    return counts["wrong"] + counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
