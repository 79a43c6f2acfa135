"""The registers of the AIE2 core, and their codes in each kind of operand.

Names are Peano's, in lower case. A name that starts with cr is a control register, and with sr a status register.
"""

from iron.device.isa.registers import Immediate, OperandClass, RegisterClass, RegisterFile, RegisterSet, coded, numbered

R, P, S, X, Q = numbered("r", 32), numbered("p", 8), numbered("s", 4), numbered("x", 12), numbered("q", 4)
M, DN, DJ, DC = (numbered(prefix, 8) for prefix in ("m", "dn", "dj", "dc"))
W = [f"w{half}{n}" for n in range(12) for half in "lh"]
AM = [f"am{half}{quarter}{n}" for n in range(9) for half in "lh" for quarter in "lh"]
BM = [f"bm{half}{n}" for n in range(9) for half in "lh"]
CM = numbered("cm", 9)
PAIRS = [f"r{n + 1}:r{n}" for n in range(0, 32, 2)]
CONTROL = [
    *("crvaddsign", "crf2fmask", "crf2imask", "crfpmask", "crmcden", "crpacksign"),
    *("crrnd", "crscden", "crsrssign", "crsat", "crupssign", "crunpacksign"),
]
STATUS = [
    *("srcarry", "srcompr_uf", "srf2fflags", "srf2iflags", "srfpflags"),
    *("srms0", "srsrs_of", "srss0", "srsparse_of", "srups_of"),
]
SPECIAL = ["ls", "dp", "lr", "core_id", "le", "lc", "sp"]

_FILES = {
    "r": RegisterFile(32, {1: R, 2: PAIRS}),
    "p": RegisterFile(20, {1: P}),
    "m": RegisterFile(20, {1: M}),
    "dn": RegisterFile(20, {1: DN}),
    "dj": RegisterFile(20, {1: DJ}),
    "dc": RegisterFile(20, {1: DC}),
    "s": RegisterFile(6, {1: S}),
    "special": RegisterFile(20, {1: [name for name in SPECIAL if name != "lc"]}),
    "lc": RegisterFile(32, {1: ["lc"]}),
    "control": RegisterFile(32, {1: CONTROL}),
    "status": RegisterFile(32, {1: STATUS}),
    "vector": RegisterFile(256, {1: W, 2: X}),
    "accumulator": RegisterFile(256, {1: AM, 2: BM, 4: CM}),
    "q": RegisterFile(64, {1: [f"q{half}{n}" for n in range(4) for half in "lh"], 2: Q}),
}

_WALKS_2D = {f"d{n}": (M[n], DN[n], DJ[n], DC[n]) for n in range(8)}
_WALKS_3D = {f"d{n}_3d": (f"d{n}", f"d{n + 4}") for n in range(4)}
_WIDE = {f"y{n}": (X[2 * n], X[2 * n + 1]) for n in range(2, 6)}
_SPARSE = {f"qx{n}": (X[n], Q[n]) for n in range(4)}
_SPARSE_HALVES = {f"qw{half}{n}": (f"w{half}{n}", f"q{half}{n}") for n in range(4) for half in "hl"}

_BY_BANK = {f"w{half}{n}": 16 * high + 8 * (n % 2) + n // 2 for n in range(12) for high, half in enumerate("lh")}
"""The mv slot numbers the halves of vectors by (half, odd or even register, register / 2)."""
_GENERAL = coded(R, 4) | coded([*M, *DN, *DJ, *DC], 4, 2)
_LOADABLE = _GENERAL | coded(P, 16, 13)
_MOVABLE = _GENERAL | coded(P, 16, 3) | coded(S, 32, 11) | coded(SPECIAL, 16, 7)

_CODES = {
    "r": coded(R),
    "index": coded(R[16:20]),
    "mask": coded(R[16:24]),
    "mask64": coded(PAIRS[8:]),
    "p": coded(P),
    "m": coded(M),
    "dj": coded(DJ),
    "2d": coded(_WALKS_2D),
    "3d": coded(_WALKS_3D),
    "s": coded(S),
    "control": coded(CONTROL),
    "movable": _MOVABLE | coded(CONTROL, 8, 1) | coded(STATUS, 8, 5),
    "loadable": _LOADABLE | {"lr": 5},
    "mova": _LOADABLE | {"lc": 21},
    "movx": coded(R, 2) | {"lc": 1},
    "w": coded(W),
    "w.mv": _BY_BANK,
    "w.to": {name: 4 * code for name, code in _BY_BANK.items()},
    "w.from": {name: 0b110_000000 + code for name, code in _BY_BANK.items()},
    "x": coded(X),
    "x.to": coded(X, 4),
    "x.from": coded(X, first=0b11_0000000),
    "y": coded(_WIDE),
    "am": coded(AM),
    "am.to": coded(AM, 2, 1),
    "am.from": coded(AM, 8, 1),
    "bm": coded(BM),
    "bm.to": coded(BM, 2, 1),
    "bm.from": coded(BM, 16),
    "cm": coded(CM),
    "cascade": coded(X, 4) | coded(BM, 2, 1),
    "shuffled": coded(X, 2) | coded([*BM[0:16:2], *BM[1:16:2]], 2, 1),
    "q": coded(Q),
    "q.to": coded(Q, 32, 2),
    "q.from": coded(Q, 16, 0b111_000000),
    "qx": coded(_SPARSE),
    "qw": coded(_SPARSE_HALVES),
} | {name: {name: 0} for name in ("sp", "lr", "r26", "r27", "r28", "r29", "r31")}

_CLASSES: dict[str, OperandClass] = {name: RegisterClass(codes) for name, codes in _CODES.items()}
_CLASSES |= {
    "#": Immediate(),
    "#4": Immediate(4),
    "#16": Immediate(16),
    "#32": Immediate(32),
    "#-4": Immediate(4, "negative"),
    "#-16": Immediate(16, "negative"),
    "#-32": Immediate(32, "negative"),
    "#unsigned": Immediate(sign="unsigned"),
    "#address": Immediate(sign="unsigned"),
}

_OWN_PORTS = {"p": ["P_WM"], "m": ["M_WM"], "dn": ["DN_WM"], "dj": ["DJ_WM"], "dc": ["DC_WM"]}
_ALL_PORTS = [port for (port,) in _OWN_PORTS.values()]
"""Peano keeps every port free for a write to a register of any other file."""
_OTHER_FILES = ("special", "lc", "control", "status")
_MV_WRITE = {file: ["RS_WM", *_OWN_PORTS.get(file, [])] for file in ("r", "s", *_OWN_PORTS)}
_MV_WRITE |= {file: ["RS_WM", *_ALL_PORTS] for file in _OTHER_FILES}
_LDA_WRITE = {"r": ["R_WA"]} | {file: ["R_WA", *_ALL_PORTS] for file in _OTHER_FILES} | _OWN_PORTS

REGISTERS = RegisterSet(
    files=_FILES,
    classes=_CLASSES,
    bypasses={"mov": frozenset([*X, *W[::2]]), "vec": frozenset(CM)},
    ports={"MV_WRITE": _MV_WRITE, "LDA_WRITE": _LDA_WRITE},
    groups={**_WALKS_2D, **_WALKS_3D, **_WIDE, **_SPARSE, **_SPARSE_HALVES},
    spellings={name: name.removesuffix("_3d") for name in _WALKS_3D},
)
