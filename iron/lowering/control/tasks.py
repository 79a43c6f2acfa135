"""Each shim channel's whole sequence, as tasks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from iron.check.launch import LiveLaunch
from iron.check.network import HostChannel
from iron.device.tiles import SHIM, Channel
from iron.ir import limits
from iron.ir.diagnostics import DesignError, listed
from iron.ir.folding import fold
from iron.ir.physical import PhysicalDesign
from iron.ir.runs import Cursor, Run
from iron.lowering.control import subsumption
from iron.lowering.control.subsumption import Task

_MOST_REMARKS = 4


class ChannelTasks(Struct, frozen=True, eq=False):
    host: HostChannel
    channel: Channel
    tasks: Sequence[Task]
    bds: range
    """The descriptors that are this channel's own, so that an idle channel can always start."""
    remarks: tuple[str, ...]


def plan_tasks(design: PhysicalDesign, live: LiveLaunch, optimize: bool, repeat_chains: bool) -> list[ChannelTasks]:
    hosts = live.network.host_channels
    cuts: dict[HostChannel, set[int]] = defaultdict(set)
    for host in hosts:
        for start, other, until, _ in host.waits:
            cuts[host].add(start)
            cuts[other].add(until)
    by_shim = defaultdict(list)
    for host in hosts:
        if host.terminal and (runs := _channel_runs(design, live.launch.streams, host)):
            channel = design.shims[host.turns[0][0]]
            by_shim[channel.tile].append((channel, host, _segments(runs, cuts[host], optimize)))
    planned = []
    for _, users in sorted(by_shim.items()):
        users.sort(key=lambda user: user[0])
        share = SHIM.bds // len(users) if optimize else 1
        longest = share if repeat_chains else 1
        encoded = [[_encode(segment, share, repeat_chains) for segment in segments] for _, _, segments in users]
        needs = [sum(len(task.links) for tasks in segments for task in tasks) for segments in encoded]
        first = 0
        for (channel, host, parts), segments, need, quota in zip(users, encoded, needs, _quotas(needs), strict=True):
            # With too few descriptors for everything, one half of them runs while the other is rewritten.
            length = 1 if not optimize else quota if need <= quota else quota // 2
            tasks = [task for segment in segments for task in _chain(segment, length)]
            planned.append(
                ChannelTasks(host, channel, tasks, range(first, first + quota), _remarks(host, parts, longest))
            )
            first += quota
    return planned


def _channel_runs(design: PhysicalDesign, streams: Mapping[int, Sequence[Run]], host: HostChannel) -> list[Run]:
    """Fill the channel's placeholders: where FIFOs share it, object by object in their turns."""
    assert host.terminal
    runs = {
        end.port: [replace(run, packet=packet) for run in own] if packet is not None and end.produces else own
        for end in host.terminal.ends
        for own, packet in [(list(streams.get(end.port, ())), design.packets.get(end.fifo))]
    }
    if len(runs) == 1:
        return next(iter(runs.values()))
    rounds = host.words // sum(words for _, words in host.turns)
    if rounds * len(host.turns) > limits.TRANSFERS:
        raise DesignError(
            f"FIFOs {listed(host.terminal.fifos)} share a channel, so their {rounds * len(host.turns)} objects move "
            f"one by one, over the limit of {limits.TRANSFERS} transfers",
            host.terminal.order[0].loc,
            hint="use larger objects, or pack the FIFOs into one",
        )
    cursors = {placeholder: Cursor(own) for placeholder, own in runs.items()}
    return [run for _ in range(rounds) for placeholder, words in host.turns for run in cursors[placeholder].take(words)]


def _segments(runs: Sequence[Run], cuts: set[int], optimize: bool) -> list[list[Run]]:
    """No task reaches across a point that waits, or that is waited for."""
    cursor = Cursor(runs)
    pieces = (list(cursor.take(b - a)) for a, b in pairwise(sorted({0, sum(run.words for run in runs), *cuts})))
    return [fold(piece) if optimize else piece for piece in pieces]


def _encode(runs: Sequence[Run], descriptors: int, repeat_chains: bool) -> list[Task]:
    tasks = [task for run in runs for task in subsumption.tasks_for(run, descriptors if repeat_chains else 1)]
    return subsumption.roll_loops(tasks, descriptors, repeat_chains)


def _quotas(needs: Sequence[int]) -> list[int]:
    """Share out a shim's descriptors evenly, but give none more than it needs."""
    quotas, left = [0] * len(needs), SHIM.bds
    for rank, user in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        quotas[user] = min(needs[user], left // (len(needs) - rank))
        left -= quotas[user]
    return quotas


def _chain(tasks: Sequence[Task], length: int) -> list[Task]:
    chained: list[Task] = []
    for task in tasks:
        pair = [*chained[-1:], task]
        plain = len(pair) == 2 and all(each.repeat == 1 and not each.alone for each in pair)
        if plain and len(pair[0].links + task.links) <= length:
            task = Task(chained.pop().links + task.links)
        chained.append(task)
    return chained


def _remarks(host: HostChannel, segments: Sequence[Sequence[Run]], longest_chain: int) -> tuple[str, ...]:
    shapes = Counter(run.dims for segment in segments for run in segment)
    remarks = [
        subsumption.describe(subsumption.best_encoding(dims, longest_chain)) + f" ({times} times)" * (times > 1)
        for dims, times in shapes.most_common(_MOST_REMARKS)
    ]
    neighbours = [pair for segment in segments for pair in pairwise(segment)]
    if len(segments) > 1:
        remarks.append(f"cut into {len(segments)} parts by wait() or by overlaps in host memory")
    if any(not a.like(b) for a, b in neighbours):
        shared = " (FIFOs take turns on this channel)" * (len(host.turns) > 1)
        remarks.append(f"consecutive transfers use different tensors or parameters{shared}")
    if any(a.like(b) for a, b in neighbours):
        remarks.append("consecutive transfers were not combined: they differ in shape or are unevenly spaced")
    return tuple(remarks)
