"""What the back end keeps to on each generation, beyond what the instruction tables demand.

Code that passes a simulator has failed on silicon, so we emit only distances and encodings that AMD's compilers are
seen to emit. The tests measure these on real binaries and on our own bytes.
"""

from collections.abc import Mapping
from typing import NamedTuple

from iron.device.tiles import Architecture

LOAD_TO_LOCK = 8
"""In bundles. Peano's code for AIE2P never has less, though its older model for AIE2 allows 4."""
DONE_TO_BRANCH = 6
"""Peano follows `done` with five empty bundles."""


class Rules(NamedTuple):
    """Each distance is the least that Peano's code for the generation is seen to keep."""

    setup_bundles: int
    """From the last write of lc, ls or le to the last bundle of the hardware loop."""
    setup_bytes: int
    lock_distance: int
    """In bundles, from one lock operation to the next."""
    access_chunks: int
    """The size of the widest load and store."""
    controls: Mapping[str, int]
    """The control registers that the code relies on and that start-up sets."""
    unseen_formats: str
    """The bundle formats that no real program has, by their slots, with commas between. A wider one is used instead."""


_MODES = {"crsat": 0, "crrnd": 0}
_AIE2_SIGNS = {"crvaddsign": 0, "crupssign": 0, "crsrssign": 0, "crunpacksign": 0}
_AIE2P_SIGNS = {"vaddsign0": 0, "upssign0": 0, "srssign0": 0, "unpacksign0": 0}
"""Their signed partners are 1 from reset. Peano relies on that and never writes them, so neither do we."""
_CASCADES = {"crscden": 1, "crmcden": 1}
RULES: Mapping[Architecture, Rules] = {
    "aie2": Rules(
        setup_bundles=11,
        setup_bytes=112,
        lock_distance=5,
        access_chunks=1,
        controls=_MODES | _CASCADES | _AIE2_SIGNS,
        unseen_formats="""alu ldb st, ldb st vec, mv st vec, lda st vec, alu mv vec, alu lda vec, alu st vec,
            alu ldb vec, lda lng vec, lng st vec, alu lda mv vec, alu mv st vec, alu lda st vec, alu ldb st vec,
            lda ldb mv vec, ldb mv st vec, lda ldb st vec, alu ldb mv vec, alu lda ldb vec, lda ldb lng vec,
            ldb lng st vec, alu lda ldb mv vec, alu ldb mv st vec, alu lda ldb st vec""",
    ),
    "aie2p": Rules(
        setup_bundles=8,
        setup_bytes=116,
        lock_distance=4,
        access_chunks=2,
        controls=_MODES | _CASCADES | _AIE2P_SIGNS,
        unseen_formats="""ldb vec, lng vec, lda ldb vec, alu lda vec, alu st vec, alu ldb vec, ldb mv st, alu ldb mv,
            lng st vec, ldb lng vec, ldb lng st, alu lda mv vec, alu mv st vec, alu ldb st vec, alu lda ldb vec,
            ldb mv st vec, lda ldb st vec, alu ldb mv vec, alu ldb mv st, lda ldb lng vec, ldb lng st vec,
            alu ldb mv st vec, alu lda ldb st vec""",
    ),
}
