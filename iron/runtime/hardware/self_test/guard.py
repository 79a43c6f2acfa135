"""When the self-test runs, where its verdict is kept, and what follows from that for a launch."""

import hashlib
import os
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from iron.codegen.disk import compiler_digest
from iron.device.tiles import Generation
from iron.ir.cache import cache_directory
from iron.ir.diagnostics import LaunchError, here
from iron.runtime.hardware import open_npu
from iron.runtime.hardware.interface import DeviceError, generation_of
from iron.runtime.hardware.self_test.verdict import Verdict

_known: dict[Path, Verdict] = {}
"""So that a cache that cannot be written costs each process only one test."""


def verdict_of(backend: str, generation: Generation, again: bool = False) -> Verdict | None:
    """Test this machine's NPU, unless that has been done. None if the NPU is of another generation.

    A verdict holds for one device, one firmware and one version of the back end, which includes the probes.
    """
    with closing(open_npu(backend)) as npu:
        device, firmware = npu.name, npu.firmware
    if generation_of(device) not in (generation, None):
        return None
    key = msgspec.json.encode((device, firmware, generation.name, compiler_digest()))
    entry = cache_directory() / "self-test" / f"{hashlib.sha256(key).hexdigest()}.json"
    verdict = None if again else _known.get(entry) or _read(entry)
    if verdict is None:
        from iron.runtime.hardware.self_test.trials import run_self_test

        verdict = run_self_test(backend, generation, device, firmware)
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            entry.write_bytes(msgspec.json.encode(verdict))
    _known[entry] = verdict
    return verdict


def _read(entry: Path) -> Verdict | None:
    """A file that was cut short is no JSON, and counts as absent."""
    try:
        return msgspec.json.decode(entry.read_bytes(), type=Verdict)
    except (OSError, msgspec.DecodeError):
        return None


def _is_enabled() -> bool:
    setting = os.environ.get("IRON_SELF_TEST") or "1"
    if setting not in ("0", "1"):
        raise LaunchError(f"IRON_SELF_TEST must be 0 or 1, not {setting!r}")
    return setting == "1"


def hardware_loop_faults(backend: str, generation: Generation) -> str | None:
    """What is wrong with this machine's hardware loops, if anything. Any other fault is refused."""
    verdict = verdict_of(backend, generation) if _is_enabled() else None
    if verdict is None or not verdict.faults:
        return None
    if verdict.fatal_faults:
        raise DeviceError(
            f"iron's own machine code fails its self-test on this {verdict.device} (firmware {verdict.firmware}): "
            + verdict.summary(),
            here(),
            hint='compile with kernels="peano", which has AMD\'s compiler make the code; '
            "`iron doctor` repeats the test, and writes a report to attach to a bug",
        )
    return verdict.summary()
