"""The self-test's probes use all that the back end may emit, and nothing else."""

import os
import random
import re

import pytest
from emitted import assert_only_listed_forms, formats_in
from loaded_images import array_with
from silicon_rules import LEAST, Program

import iron
from iron.codegen.machine.forms import all_forms, form_name
from iron.codegen.machine.target import target_of
from iron.device.isa import Instruction
from iron.runtime.hardware.self_test.image import self_test_image
from iron.sim.host_memory import HostMemory


@pytest.fixture
def image(generation):
    return self_test_image(generation)


@pytest.fixture
def target(generation):
    return target_of(generation.architecture)


def test_every_listed_form_is_in_the_image(image, target):
    bundles = [bundle for code in image.suite.programs for bundle in target.isa.decode(code)]
    assert set(all_forms(target.isa)) <= {each.opcode for bundle in bundles for each in bundle.instructions}
    assert set(all_forms(target.isa)) == set().union(*(probe.forms for probe in image.suite.probes))


def test_so_is_every_bundle_format(image, target):
    assert {frozenset(format.starts) for format in target.formats} == formats_in(target.isa, image.suite.programs)


def test_the_probes_keep_to_the_back_ends_rules(image, target):
    """A probe that broke one could fail on an NPU that runs all our other code."""
    for code in image.suite.programs:
        assert_only_listed_forms(target.isa, code)
        program = Program(target.architecture, code)
        assert not program.misshapen() + program.risks()
        assert all(least >= LEAST[target.architecture][kind] for kind, least in program.distances().items())


def test_hardware_loops_are_set_up_as_late_as_the_rules_allow(image, target):
    programs = [Program(target.architecture, code) for code in image.suite.programs]
    least = min(program.distances()["set-up bundles"] for program in programs if program.loops)
    assert least == target.rules.setup_bundles


def test_each_trial_has_its_own_input_and_some_result(image):
    trials = [trial for probe in image.suite.probes[1:] for trial in probe.trials]
    assert len({trial.data for trial in trials}) == len(trials)
    assert all(image.expected[trial.data] for trial in trials)


def notices(image, defect, probe):
    """Whether a probe's results change on cores that have the defect."""
    machine = array_with(image.pdi, f"RyzenAI-{image.design.graph.device.generation.name}", 1, defect)
    tensors = image.new_tensors()
    for trial in probe.trials:
        image.give(trial, tensors)
        try:
            machine.launch(image.job.code.data, HostMemory(tensors))
        except iron.IronError:
            return True
        if image.results(probe, trial, tensors) != image.expected[trial.data]:
            return True
    return False


def is_like(form, other):
    """Whether it has the same operands, and does something else with those that we give it.

    Only the configuration word tells a float product from one of integers, and only ignored bits the sizes of look-ups.
    """
    names = {re.sub(r"\.f\b|(?<=vldb\.4x)\d+", "", each.syntax) for each in (form, other)}
    return (other.slot, other.fields) == (form.slot, form.fields) and not other.control and len(names) == 2


def test_a_probe_notices_if_its_form_is_skipped_or_taken_for_a_like_one(image, target):
    """IRON_DEFECTS sets how many forms are tried."""
    probes = [probe for probe in image.suite.probes if probe.subject]
    unnoticed = []
    for probe in random.Random(0).sample(probes, min(int(os.environ.get("IRON_DEFECTS", 3)), len(probes))):
        form = probe.subject
        alike = [other for other in all_forms(target.isa) if is_like(form, other)]
        for other in (target.isa.fillers[form.slot], *random.Random(0).sample(alike, min(1, len(alike)))):

            def defect(each, form=form, other=other):
                return Instruction(other, each.operands[: len(other.fields)]) if each.opcode is form else each

            if not notices(image, defect, probe):
                unnoticed.append((form_name(form), form_name(other)))
    assert not unnoticed, unnoticed
