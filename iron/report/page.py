"""The drawings in the report of a profile, and those of a program for notebooks."""

from collections.abc import Sequence

from iron.check.launch import Launch
from iron.ir.physical import PhysicalDesign
from iron.report import memory_maps
from iron.report.dataflow import dataflow_svg
from iron.report.findings import CoreTime
from iron.report.markup import markup
from iron.report.measurement import Measurement
from iron.report.placement import placement_svg
from iron.report.tensor_maps import access_patterns
from iron.report.timeline import timeline_svg
from iron.sim.timing import Estimate
from iron.sim.timing.costs import TABLE


def drawings(
    estimate: Estimate, launch: Launch, cores: Sequence[CoreTime], measured: Measurement | None
) -> dict[str, object]:
    """The pictures and tables of a profile's report, by the names that its template gives them."""
    design = estimate.design
    return {
        "placement": placement_svg(design, {core.name: core.busy for core in cores}),
        "dataflow": dataflow_svg(design.graph),
        "timeline": timeline_svg(estimate, measured),
        "tiles": memory_maps.tile_budgets(design, estimate.host.descriptors),
        "map_width": memory_maps.WIDTH,
        "patterns": list(access_patterns(design.graph, launch)),
        "constants": [(name, getattr(estimate.costs, name), row) for name, row in TABLE.items()],
    }


def program_html(design: PhysicalDesign) -> str:
    """A fragment with the array and the dataflow graph."""
    return markup("program.html.j2", placement=placement_svg(design), dataflow=dataflow_svg(design.graph))
