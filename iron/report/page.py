"""The report of a profile, and the drawing of a program for notebooks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from iron.ir.physical import PhysicalDesign
from iron.report import memory_maps
from iron.report.dataflow import dataflow_svg
from iron.report.markup import markup
from iron.report.placement import placement_svg
from iron.report.quantities import percent, si
from iron.report.tensor_maps import access_patterns
from iron.report.timeline import timeline_svg
from iron.sim.timing.costs import TABLE

if TYPE_CHECKING:
    from iron.report.launch_profile import Profile


def document(profile: Profile, body: str) -> str:
    """A whole page around a fragment."""
    return markup("page.html.j2", profile=profile, body=body)


def page(profile: Profile) -> str:
    """The report, as a fragment of a document."""
    estimate = profile.estimate
    return markup(
        "report.html.j2",
        profile=profile,
        placement=placement_svg(estimate.design, {core.name: core.busy for core in profile.cores}),
        dataflow=dataflow_svg(profile.graph),
        timeline=timeline_svg(estimate, profile.measured),
        tiles=memory_maps.tile_budgets(estimate.design, estimate.host.descriptors),
        map_width=memory_maps.WIDTH,
        patterns=list(access_patterns(profile.graph, profile.launch)),
        constants=[(name, getattr(estimate.costs, name), row) for name, row in TABLE.items()],
        si=si,
        percent=percent,
    )


def program_html(design: PhysicalDesign) -> str:
    """A fragment with the array and the dataflow graph."""
    return markup("program.html.j2", placement=placement_svg(design), dataflow=dataflow_svg(design.graph))
