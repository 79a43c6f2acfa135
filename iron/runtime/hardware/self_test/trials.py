"""Running the self-test's probes on an NPU, and finding what is to blame for those that fail."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing

from iron.codegen.machine.forms import form_name
from iron.codegen.machine.probes.suite import PlacedProbe
from iron.device.isa import Opcode
from iron.device.tiles import Generation
from iron.ir.diagnostics import Hang
from iron.runtime.hardware.backend import HardwareBackend
from iron.runtime.hardware.interface import DeviceError
from iron.runtime.hardware.self_test.image import SelfTestImage, self_test_image
from iron.runtime.hardware.self_test.verdict import Failure, Suspect, Verdict

_MOST_HANGS = 4
"""Each takes as long as the driver's watchdog allows. After so many, the other probes are left out."""


def run_self_test(backend: str, generation: Generation, device: str, firmware: str) -> Verdict:
    """Run every probe on an NPU, and compare what each gives with the simulator."""
    image = self_test_image(generation)
    probes = image.suite.probes
    passed: list[PlacedProbe] = []
    failed: list[tuple[PlacedProbe, Failure]] = []
    with closing(HardwareBackend(image, backend)) as npu:
        for probe in probes:
            # One broken hardware loop is enough to do without them all.
            if probe.has_hardware_loop and any(other.has_hardware_loop for other, _ in failed):
                continue
            if not (failure := _run(probe, image, npu)):
                passed.append(probe)
                continue
            failed.append((probe, failure))
            if probe is probes[0] or sum(each.found is None for _, each in failed) == _MOST_HANGS:
                break
            npu.reset()  # There is no telling what else the probe has changed.
    return Verdict(device, firmware, len(probes), len(passed), blame(passed, failed))


def _run(probe: PlacedProbe, image: SelfTestImage, npu: HardwareBackend) -> Failure | None:
    """Its first trial that fails."""
    for trial in probe.trials:
        image.give(trial, npu.buffers)
        try:
            npu.launch(image.job, None)
            found = image.results(probe, trial, npu.buffers)
        except Hang:
            found = None
        except DeviceError as error:
            raise DeviceError(f"in the self-test of {probe.name}, {error.message}", error.at, hint=error.hint) from None
        if found != image.expected[trial.data]:
            return Failure(probe.name, image.suite.listing(probe), trial.data, image.expected[trial.data], found)
    return None


def blame(passed: Sequence[PlacedProbe], failed: Sequence[tuple[PlacedProbe, Failure]]) -> list[Suspect]:
    """A few faults that explain all the failures.

    A probe also loads its operands and stores its results, so a broken load fails many. A form is suspected if its
    own probe failed, or if it has run in no successful one. The suspect that the most failures share is taken first.
    A failure with no suspect is due to what only its probe does: a bypass, a bundle format or a loop's shape.
    """
    cleared = frozenset().union(*(probe.forms for probe in passed)) - {probe.subject for probe, _ in failed}
    faults, unexplained = [], dict(enumerate(failed))
    while shared := _failures_by_suspect({n: probe.forms - cleared for n, (probe, _) in unexplained.items()}):
        most = max(shared.values(), key=len)
        names = sorted({f"`{form_name(form)}`" for form, numbers in shared.items() if numbers == most})
        name = names[0] if len(names) == 1 else f"one of {', '.join(names)}"
        faults.append(Suspect(name, [unexplained.pop(number)[1] for number in most]))
    return faults + [Suspect(probe.name, [failure], probe.has_hardware_loop) for probe, failure in unexplained.values()]


def _failures_by_suspect(suspects: Mapping[int, frozenset[Opcode]]) -> dict[Opcode, list[int]]:
    failures = defaultdict(list)
    for number, forms in suspects.items():
        for form in sorted(forms, key=form_name):
            failures[form].append(number)
    return failures
