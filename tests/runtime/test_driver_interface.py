"""Our copy of the driver's structures and numbers, against the kernel's headers as a C compiler reads them.

IRON_XDNA_HEADER names `amdxdna_accel.h`, which Linux's own headers have from 6.14. It needs libdrm's `drm.h`.
"""

import ctypes
import os
import re
import shutil
from pathlib import Path

import pytest
from peer import tool

from iron.runtime.hardware import amdxdna

HEADER = Path(os.environ.get("IRON_XDNA_HEADER", "/usr/include/drm/amdxdna_accel.h"))
STRUCTURES = [each for each in vars(amdxdna).values() if type(each) is type(ctypes.Structure) and each.__doc__]


def claims():
    """Pairs of a C expression and the value that we take it to have."""
    for structure in (each for each in STRUCTURES if each is not ctypes.Structure):
        c_type = f"struct {structure.__doc__}"
        for name, _ in structure._fields_:
            yield f"offsetof({c_type}, {name})", getattr(structure, name).offset
            if name != "cu_configs":  # A flexible array, of which we pass one element.
                yield f"sizeof((({c_type} *)0)->{name})", getattr(structure, name).size
        if structure not in (amdxdna.ConfigCu, amdxdna.SyncobjTimelineWait):
            yield f"sizeof({c_type})", ctypes.sizeof(structure)
    for structure, request in amdxdna.REQUESTS.items():
        name = re.sub(r"^drm_|(?<=amdxdna_)drm_", "", structure.__doc__).upper()
        # The kernel takes the size from the request, so that a structure can grow.
        yield f"_IOC(_IOC_DIR(DRM_IOCTL_{name}), 'd', _IOC_NR(DRM_IOCTL_{name}), {ctypes.sizeof(structure)})", request
    yield from ((f"AMDXDNA_BO_{kind.name}", kind) for kind in amdxdna.BufferType)
    yield from ((f"DRM_AMDXDNA_QUERY_{query.name}", query) for query in amdxdna.Query)
    yield "AMDXDNA_INVALID_ADDR", amdxdna.NO_ADDRESS
    yield "DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT", amdxdna.WAIT_FOR_SUBMIT
    # What we ask for by leaving a field at 0.
    yield from (
        (name, 0) for name in ("SYNC_DIRECT_TO_DEVICE", "DRM_AMDXDNA_HWCTX_CONFIG_CU", "AMDXDNA_CMD_SUBMIT_EXEC_BUF")
    )


@pytest.mark.skipif(not (HEADER.is_file() and shutil.which("cc")), reason="no amdxdna_accel.h, or no C compiler")
def test_every_structure_and_number_is_the_headers(tmp_path):
    checks = [f'_Static_assert({expression} == {int(value)}ull, "differs");' for expression, value in claims()]
    assert len(checks) > 200
    (tmp_path / "check.c").write_text("\n".join(["#include <stddef.h>", f'#include "{HEADER}"', *checks, ""]))
    tool(tmp_path, "cc", "-fsyntax-only", "-D__counted_by(x)=", "check.c")
