"""From the runs of host memory that a launch moves, to the tasks of each shim channel.

A channel's runs are cut wherever it waits or is waited for, folded into descriptors, and chained as far as its share
of the shim's sixteen descriptors allows.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from iron.check.launch import LiveLaunch
from iron.check.network import HostChannel
from iron.device.tiles import SHIM, Channel
from iron.ir import limits, pattern
from iron.ir.diagnostics import DesignError, listed
from iron.ir.folding import fold
from iron.ir.physical import PhysicalDesign
from iron.ir.runs import Cursor, Run
from iron.ir.trace import TRACE_DESCRIPTOR
from iron.lowering.control import subsumption
from iron.lowering.control.subsumption import Task

_MOST_REMARKS = 4


class ChannelTasks(Struct, frozen=True, eq=False):
    """All that one shim channel does in a launch, in order."""

    host: HostChannel
    channel: Channel
    tasks: Sequence[Task]
    bds: range
    """The descriptors that are this channel's own, so that an idle channel can always start."""
    remarks: tuple[str, ...]
    """For `explain()`."""

    @property
    def fifos(self) -> tuple[str, ...]:
        return tuple(self.host.terminal.fifos) if self.host.terminal else ()


class _Channel(NamedTuple):
    """A shim channel, and its runs in the segments that no task may reach across."""

    channel: Channel
    host: HostChannel
    segments: list[list[Run]]


def plan_tasks(design: PhysicalDesign, live: LiveLaunch, optimize: bool, repeat_chains: bool) -> list[ChannelTasks]:
    """The tasks of every shim channel that a launch uses, shim by shim."""
    hosts = live.network.host_channels
    cuts: dict[HostChannel, set[int]] = defaultdict(set)
    for host in hosts:
        for wait in host.waits:
            cuts[host].add(wait.start)
            cuts[wait.other].add(wait.until)
    channels = []
    for host in hosts:
        if host.terminal and (runs := _channel_runs(design, live.launch.streams, host)):
            channel = design.shims[host.terminal.order[0].port]
            segments = [_receipts_apart(design, segment) for segment in _segments(runs, cuts[host], optimize)]
            channels.append(_Channel(channel, host, segments))
    channels.sort(key=lambda each: each.channel)
    planned: list[ChannelTasks] = []
    collecting = {collector.channel.tile for collector in design.trace.collectors} if design.trace else set()
    for shim, of_one_shim in groupby(channels, key=lambda each: each.channel.tile):
        bds = TRACE_DESCRIPTOR if shim in collecting else SHIM.bds
        planned += _plan_shim(list(of_one_shim), bds, optimize, repeat_chains)
    return planned


def _plan_shim(channels: Sequence[_Channel], bds: int, optimize: bool, repeat_chains: bool) -> Iterator[ChannelTasks]:
    """The channels share the shim's first `bds` descriptors."""
    share = bds // len(channels) if optimize else 1
    encoded = [[_encode(segment, share, repeat_chains) for segment in each.segments] for each in channels]
    needs = [sum(len(task.chain) for segment in segments for task in segment) for segments in encoded]
    first = 0
    for each, segments, need, quota in zip(channels, encoded, needs, _quotas(needs, bds), strict=True):
        if not optimize:
            longest = 1
        elif need <= quota:
            longest = quota
        else:
            # With too few descriptors for everything, one half of them runs while the other is rewritten.
            longest = quota // 2
        tasks = [task for segment in segments for task in _chained(segment, longest)]
        remarks = _remarks(each.host, each.segments, share if repeat_chains else 1)
        yield ChannelTasks(each.host, each.channel, tasks, range(first, first + quota), remarks)
        first += quota


def _channel_runs(design: PhysicalDesign, streams: Mapping[int, Sequence[Run]], host: HostChannel) -> list[Run]:
    """The runs of a channel's placeholders. Where FIFOs share it, they go object by object in its order."""
    assert host.terminal
    runs = {}
    for end in host.terminal.ends:
        runs[end.port] = list(streams.get(end.port, ()))
        if end.produces and end.fifo in design.packets:
            runs[end.port] = [replace(run, packet=design.packets[end.fifo]) for run in runs[end.port]]
    if len(runs) == 1:
        return runs[host.terminal.order[0].port]
    rounds = host.words // sum(words for _, words in host.order)
    if rounds * len(host.order) > limits.TRANSFERS:
        raise DesignError(
            f"FIFOs {listed(host.terminal.fifos)} share a channel, so their {rounds * len(host.order)} objects move "
            f"one by one, over the limit of {limits.TRANSFERS} transfers",
            host.terminal.order[0].loc,
            hint="use larger objects, or pack the FIFOs into one",
        )
    cursors = {placeholder: Cursor(own) for placeholder, own in runs.items()}
    interleaved: list[Run] = []
    for placeholder, words in host.order * rounds:
        interleaved += cursors[placeholder].take(words)
    return interleaved


def _segments(runs: Sequence[Run], cuts: set[int], optimize: bool) -> list[list[Run]]:
    """No task reaches across a point that waits, or that is waited for."""
    cursor = Cursor(runs)
    pieces = (list(cursor.take(b - a)) for a, b in pairwise(sorted({0, sum(run.words for run in runs), *cuts})))
    return [fold(piece) if optimize else piece for piece in pieces]


def _receipts_apart(design: PhysicalDesign, runs: Sequence[Run]) -> list[Run]:
    """Each receipt has a descriptor of its own. By that `iron.sim.replay` tells them from the user's tensors."""
    receipts, apart = design.graph.arguments.receipts, []
    for run in runs:
        if run.tensor == receipts:
            apart += [run.at(word, ()) for word in pattern.addresses(run.dims, run.offset).tolist()]
        else:
            apart.append(run)
    return apart


def _encode(runs: Sequence[Run], descriptors: int, repeat_chains: bool) -> list[Task]:
    tasks = [task for run in runs for task in subsumption.tasks_for(run, descriptors if repeat_chains else 1)]
    return subsumption.roll_loops(tasks, descriptors, repeat_chains)


def _quotas(needs: Sequence[int], bds: int) -> list[int]:
    """Share out a shim's descriptors evenly, but give none more than it needs."""
    quotas, left = [0] * len(needs), bds
    for rank, user in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        quotas[user] = min(needs[user], left // (len(needs) - rank))
        left -= quotas[user]
    return quotas


def _chained(tasks: Sequence[Task], longest: int) -> list[Task]:
    """Join neighbouring tasks that run once, into chains of up to `longest` descriptors."""

    def joinable(task: Task) -> bool:
        return task.repeat == 1 and not task.alone

    chained: list[Task] = []
    for task in tasks:
        if chained and joinable(chained[-1]) and joinable(task) and len(chained[-1].chain + task.chain) <= longest:
            task = Task(chained.pop().chain + task.chain)
        chained.append(task)
    return chained


def _remarks(host: HostChannel, segments: Sequence[Sequence[Run]], longest_chain: int) -> tuple[str, ...]:
    shapes = Counter(run.dims for segment in segments for run in segment)
    remarks = []
    for dims, times in shapes.most_common(_MOST_REMARKS):
        remark = subsumption.describe(subsumption.best_encoding(dims, longest_chain))
        remarks.append(f"{remark} ({times} times)" if times > 1 else remark)
    neighbours = [pair for segment in segments for pair in pairwise(segment)]
    if len(segments) > 1:
        remarks.append(f"cut into {len(segments)} parts by wait() or by overlaps in host memory")
    if any(not a.like(b) for a, b in neighbours):
        shared = " (FIFOs take turns on this channel)" if len(host.order) > 1 else ""
        remarks.append(f"consecutive transfers use different tensors or parameters{shared}")
    if any(a.like(b) for a, b in neighbours):
        remarks.append("consecutive transfers were not combined: they differ in shape or are unevenly spaced")
    return tuple(remarks)
