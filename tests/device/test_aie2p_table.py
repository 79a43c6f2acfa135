"""AIE2P's bundle formats against Peano's. The back end uses formats that no real binary at hand has."""

from evidence import published_lines

from iron.device.isa import instruction_set
from iron.device.isa.bundles import Format

AIE2P = instruction_set("aie2p")


def format_from(line):
    """From slots and runs of fixed bits, the highest first."""
    position, tag, starts = 0, 0, {}
    for piece in reversed(line.split()):
        if piece in AIE2P.slots:
            starts[piece] = position
            position += AIE2P.slots[piece].bits
        else:
            tag |= int(piece, 2) << position
            position += len(piece)
    return Format(position / 8, tag, starts)


def test_the_formats_are_those_of_peano():
    theirs = [format_from(line) for line in published_lines("aie2p-formats.txt")]
    ours = [format for format in AIE2P.formats if format.starts]
    assert len(ours) == len(theirs)
    assert [format for format in ours if format not in theirs] == []
