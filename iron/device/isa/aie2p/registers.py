"""The registers of the AIE2P core, their codes in each kind of operand, and the ports of their files.

Names are Peano's, in lower case. A name that starts with cr is a control register, and with sr a status register.
"""

from iron.device.isa.registers import Immediate, OperandClass, RegisterClass, RegisterFile, RegisterSet, coded, numbered

R, P, S, Q = numbered("r", 32), numbered("p", 8), numbered("s", 4), numbered("q", 4)
M, DN, DJ, DC = (numbered(prefix, 8) for prefix in ("m", "dn", "dj", "dc"))
PAIRS = [f"r{n + 1}:r{n}" for n in range(0, 32, 2)]
WL, WH, X, Y = numbered("wl", 12), numbered("wh", 12), numbered("x", 12), numbered("y", 6)
W = [f"w{half}{n}" for n in range(12) for half in "lh"]
BM = [f"bm{half}{quarter}{n}" for n in range(5) for half in "lh" for quarter in "lh"]
CM = [f"cm{half}{n}" for n in range(5) for half in "lh"]
DM = numbered("dm", 5)
EL, EH = numbered("el", 12), numbered("eh", 12)
"""The exponents of the block floats whose mantissas are in the wl or wh register of the same number."""
SIGNS = ("vaddsign", "upssign", "srssign", "packsign", "unpacksign")
"""Each is a pair of registers, of which an opcode names one: the first starts as unsigned, the second as signed."""
STATUS = [
    *("srcarry", "srf2bflags", "srf2fflags", "srf2iflags", "srfpcnvfl2fx", "srfpcnvfx2fl", "srfpflags", "srfpnlf"),
    *("srfifo_of", "srfifo_uf", "srms0", "srsrs_of", "srss0", "srsparse_of", "srups_of"),
]

_MODES = {"crrnd": 123, "crsat": 39, "crsrsmode": 71, "crupsmode": 103, "crpacksize": 59, "crunpacksize": 23}
_VECTOR_MASKS = {"crf2bmask": 51, "crf2fmask": 115, "crf2imask": 11, "crfpmask": 107}
_SCALAR_MASKS = {"crfpcnvfl2fxmask": 75, "crfpcnvfx2flmask": 43, "crfpnlfmask": 27}
_CONTROL_IN_MOV = _MODES | _VECTOR_MASKS | _SCALAR_MASKS | {"crmcden": 91, "crscden": 7}
_CONTROL_IN_MOVX = {
    **coded(["crf2bmask", "crf2fmask", "crf2imask", "crfpmask", "crpacksize"], 2),
    **coded(["crrnd", "crsrsmode", "crsat", "crupsmode", "crunpacksize"], 2, 10),
    **coded(["crmcden", "crscden"], 16, 11),
}
_SIGN_CODES = {"packsign": (30, 1), "srssign": (62, 3), "upssign": (3, 5), "unpacksign": (35, 7), "vaddsign": (19, 9)}
"""Of the first register of each pair, in mov and in movx. The second differs in the top bit."""
_SPECIAL_READ = {"lr": 15, "sp": 47, "lc": 55, "ls": 79, "core_id": 87, "le": 119}
_SPECIAL_WRITTEN = {"ls": 15, "le": 55, "sp": 79, "lc": 87, "lr": 119}

_FILES = {
    "r": RegisterFile(32, {1: R, 2: PAIRS}),
    "p": RegisterFile(20, {1: P}),
    "m": RegisterFile(20, {1: M}),
    "dn": RegisterFile(20, {1: DN}),
    "dj": RegisterFile(20, {1: DJ}),
    "dc": RegisterFile(20, {1: DC}),
    "s": RegisterFile(32, {1: S}),
    "special": RegisterFile(20, {1: [name for name in _SPECIAL_READ if name != "lc"]}),
    "lc": RegisterFile(32, {1: ["lc"]}),
    "control": RegisterFile(32, {1: list(_CONTROL_IN_MOV)}),
    "status": RegisterFile(32, {1: STATUS}),
    "vector": RegisterFile(256, {1: W, 2: X, 4: Y}),
    "accumulator": RegisterFile(512, {1: BM, 2: CM, 4: DM}),
    "exponent": RegisterFile(32, {1: [f"e{half}{n}" for n in range(12) for half in "lh"], 2: numbered("e", 12)}),
    "q": RegisterFile(128, {1: Q}),
    "load fifo": RegisterFile(512, {1: ["lfl0", "lfh0", "lfl1", "lfh1"], 2: ["lf0", "lf1"]}),
    "extra fifo": RegisterFile(512, {1: ["lfe"]}),
    "store fifo": RegisterFile(512, {1: ["sfl", "sfh"], 2: ["sf"]}),
} | {sign: RegisterFile(32, {1: numbered(sign, 2)}) for sign in SIGNS}

_WALKS_2D = {f"d{n}": (M[n], DN[n], DJ[n], DC[n]) for n in range(8)}
_WALKS_3D = {f"d{n}_3d": (f"d{n}", f"d{n + 4}") for n in range(4)}
_BLOCKS = {f"ex{n}": (X[n], f"e{n}") for n in range(12)}
_SPARSE = {f"qx{n}": (X[n], Q[n]) for n in range(4)}
_SPARSE_BLOCKS = {f"qex{n}": (f"ex{n}", Q[n]) for n in range(4)}


def _in_pairs(wide: str, narrow: str, count: int) -> dict[str, tuple[str, ...]]:
    return {f"{wide}{n}": (f"{narrow}{2 * n}", f"{narrow}{2 * n + 1}") for n in range(count)}


_WIDE_BLOCKS = _in_pairs("ey", "ex", 6)
_WIDE_SPARSE = _in_pairs("qy", "qx", 2)
_WIDE_SPARSE_BLOCKS = _in_pairs("qey", "qex", 2)


def _addressing(first: int) -> dict[str, int]:
    """The four registers of each 2-D walk take turns, from code `first` on."""
    return coded(M, 16, first) | coded(DN, 16, first + 4) | coded(DJ, 16, first + 8) | coded(DC, 16, first + 12)


_MOVABLE = coded(R, 4, 1) | _addressing(0) | coded(P, 16, 6) | coded(S, 32, 14) | coded(STATUS, 8, 2) | _CONTROL_IN_MOV
_MOVABLE |= {f"{sign}{n}": code + 64 * n for sign, (code, _) in _SIGN_CODES.items() for n in (0, 1)}
_STREAMED = coded(R, 4) | _addressing(2) | coded(P, 16, 13)
_FIFO_HALVES = {"lfh0": 0, "lfl0": 1, "lfe": 2, "sfl": 3, "lfh1": 4, "lfl1": 5, "sfh": 6}
_FIXED = [
    *("sp", "lr", "p0", "p1", "p2", "s2", "s3", "lf0", "lf1", "sf"),
    *("r16", "r17:r16", "r24", "r25", "r26", "r27", "r28", "r29", "r30", "r31"),
]

_CODES = {
    "r": coded(R),
    "pair": coded(PAIRS),
    "mask": coded(R[16:]),
    "p": coded(P),
    "m": coded(M),
    "dj": coded(DJ),
    "2d": coded(_WALKS_2D),
    "3d": coded(_WALKS_3D),
    "s": coded(S),
    "control": _CONTROL_IN_MOVX | {f"{s}{n}": code + 16 * n for s, (_, code) in _SIGN_CODES.items() for n in (0, 1)},
    "movable": _MOVABLE | _SPECIAL_WRITTEN,
    "movable.from": _MOVABLE | _SPECIAL_READ,
    "loadable": coded(R, 4, 2) | _addressing(0) | coded(P, 16, 3) | coded(EH, 8, 1) | coded(EL, 8, 5) | {"lr": 7},
    "streamed": _STREAMED,
    "mova": _STREAMED | {"lc": 21},
    "movx": coded(R, 2) | {"lc": 1},
    "movs": coded(DC, 8) | coded(DJ, 8, 1) | coded(DN, 8, 2) | coded(M, 8, 3) | coded(P, 8, 4),
    "movs.from": coded(R, 4)
    | coded(DC, 16, 1)
    | coded(DJ, 16, 5)
    | coded(DN, 16, 9)
    | coded(M, 16, 13)
    | coded(P, 16, 2),
    "w": coded(WH, 2) | coded(WL, 2, 1),
    "x": coded(X),
    "y": coded(Y),
    "bm": coded(BM),
    "bm.shuffled": coded(BM[:16]),
    "cm": coded(CM),
    "dm": coded(DM),
    "fifo": _FIFO_HALVES,
    "x.moved": coded(X, 4, 1),
    "bm.moved": coded(BM, 2),
    "fifo.moved": {name: 8 * code + 3 for name, code in _FIFO_HALVES.items()},
    "el": coded(EL),
    "eh": coded(EH),
    "ex": coded(_BLOCKS),
    "ey": coded(_WIDE_BLOCKS),
    "q": coded(Q),
    "qx": coded(_SPARSE),
    "qy": coded(_WIDE_SPARSE),
    "qex": coded(_SPARSE_BLOCKS),
    "qey": coded(_WIDE_SPARSE_BLOCKS),
} | {name.replace(":", "."): {name: 0} for name in _FIXED}

_CLASSES: dict[str, OperandClass] = {name: RegisterClass(codes) for name, codes in _CODES.items()}
_CLASSES |= {f"#{scale}": Immediate(scale) for scale in (2, 4, 16, 32, 64)}
_CLASSES |= {f"#-{scale}": Immediate(scale, "negative") for scale in (4, 16, 32, 64)}
_CLASSES |= {"#": Immediate(), "#unsigned": Immediate(sign="unsigned"), "#address": Immediate(sign="unsigned")}


def _ports(by_file: dict[str, list[str]]) -> dict[str, list[str]]:
    """With no port for the other files."""
    return {file: by_file.get(file, []) for file in _FILES}


_ADDRESS_FILES = ("p", "m", "dn", "dj", "dc")
_OWN_WRITE = {file: [f"{file.upper()}_WM"] for file in (*_ADDRESS_FILES, *SIGNS)}
_ADDRESS_READ = {file: ["AGU_RM"] for file in _ADDRESS_FILES}
_FIFO_FILES = {"load fifo": "LF", "extra fifo": "LFE", "store fifo": "SF"}

REGISTERS = RegisterSet(
    files=_FILES,
    classes=_CLASSES,
    bypasses={"mov": frozenset([*X, *WL, *_BLOCKS, *EL, *EH]), "vec": frozenset(DM)},
    ports={
        "MV_WRITE": _ports(_OWN_WRITE | {"r": ["L_WM"]}),
        "MV_READ": _ports(_ADDRESS_READ | {"r": ["L_RM"], "special": ["AGU_RM"], "lc": ["AGU_RM"]}),
        "LDA_WRITE": _ports(_OWN_WRITE | {"r": ["R_WA"], "exponent": ["W_WA"]}),
        "ST_READ": _ports(_ADDRESS_READ | {"r": ["R_RS"], "exponent": ["W_RS"]}),
        "MOVS_WRITE": _ports({file: _OWN_WRITE[file] for file in ("m", "dn", "dj")}),
        "MOVS_READ": _ports({"r": ["R_RS"]}),
        "MOVX_WRITE": _ports(_OWN_WRITE),
        "FIFO_WRITE": _ports({file: ["FIFO_WA", f"{name}_WA"] for file, name in _FIFO_FILES.items()}),
        "FIFO_READ": _ports({file: ["FIFO_RA", f"{name}_RA"] for file, name in _FIFO_FILES.items()}),
    },
    groups={
        **_WALKS_2D,
        **_WALKS_3D,
        **_BLOCKS,
        **_SPARSE,
        **_SPARSE_BLOCKS,
        **_WIDE_BLOCKS,
        **_WIDE_SPARSE,
        **_WIDE_SPARSE_BLOCKS,
    },
    spellings={name: name.removesuffix("_3d") for name in _WALKS_3D},
)
