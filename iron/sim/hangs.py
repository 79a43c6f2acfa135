"""Saying who waits for what."""

from collections.abc import Iterator, Sequence

from iron.device.tiles import CORE, SHIM
from iron.ir.diagnostics import Hang, Note, listed
from iron.ir.graph import HOST
from iron.ir.physical import PhysicalDesign
from iron.sim.array import ArrayState
from iron.sim.dma import DmaChannel, Sender
from iron.sim.numpy_cores import NumpyCore

_MOST_LINES = 24


def names_of(design: PhysicalDesign) -> dict[object, str]:
    """The user's words for cores, channels and locks."""
    names: dict[object, str] = {lock.key: f"lock {lock.name!r}" for lock in design.locks}
    owners = {core.tile: f"core {core.name!r}" for core in design.cores.values()}
    names.update(owners.items())
    for route in design.routes:
        for channel in route.channels:
            if channel.tile.kind is SHIM:
                names[channel] = f"the host's {'fill' if channel.direction else 'drain'} of {listed(route.fifos)}"
            else:
                place = owners[channel.tile] if channel.tile.kind is CORE else f"memory tile {channel.tile}"
                names[channel] = f"the DMA of {listed(route.fifos)} {'from' if channel.direction else 'into'} {place}"
    return names


def hang(headline: str, array: ArrayState, cores: Sequence[Note], design: PhysicalDesign | None) -> Hang:
    """The error for an array in which nothing can move, with a line for each core and channel that waits."""
    lines = {design.shims[end.port]: end.loc for end in design.graph.ends_of(HOST)} if design else {}
    notes = sorted(cores, key=lambda note: " waits " not in note[1])
    notes += [(lines.get(channel.id), text) for channel, text in _dma_notes(array, brief=design is not None)]
    at = next((loc for loc, _ in notes if loc), None)
    if len(notes) > _MOST_LINES:
        notes[_MOST_LINES:] = [(None, f"and {len(notes) - _MOST_LINES} more")]
    return Hang(f"deadlock: {headline}", at, notes)


def core_notes(cores: Sequence[NumpyCore]) -> Iterator[Note]:
    """What each core that runs in NumPy waits for, and on which line."""
    for core in cores:
        if core.site is not None:
            number, loc = core.compiled.sites[core.site]
            what = "room in" if core.image.kernel.produces[number] else "an object of"
            port = core.ports[number]
            yield loc, f"core {core.image.name!r} waits for {what} {port.fifo!r}, after {port.passed} objects"
        else:
            yield (
                core.image.loc,
                f"core {core.image.name!r} {'has finished its body' if core.enabled else 'was never enabled'}",
            )


def _dma_notes(array: ArrayState, brief: bool) -> Iterator[tuple[DmaChannel, str]]:
    """If `brief`, leave out on-chip channels that are merely idle."""
    obstacles = [sender.obstacle for sender in array.senders() if sender.bursts]
    for channel in sorted(array.channels.values(), key=lambda channel: channel.id[0][::-1]):
        if channel.lost_token:
            yield channel, f"{channel} finished, but its token was lost: {channel.lost_token}"
        if isinstance(channel, Sender) and channel.bursts:
            obstacle, burst = channel.obstacle, channel.bursts[0]
            cause = f"waits for {obstacle}" if isinstance(obstacle, DmaChannel) else f"is stuck: {obstacle}"
            yield channel, f"{channel} has sent {burst.position} of {burst.payload.length} words and {cause}"
        elif brief and not (channel.at_host or channel in obstacles or channel.position):
            continue
        elif channel.moving and channel.payload:
            yield (
                channel,
                f"{channel} has received {channel.position} of {channel.payload.length} words and waits for more",
            )
        elif channel.loaded and channel.loaded.acquire:
            yield channel, f"{channel} waits for {channel.loaded.acquire.name}, which is {channel.loaded.acquire.value}"
        elif channel in obstacles:
            yield channel, f"{channel} has no task"
