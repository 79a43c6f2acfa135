"""A real NPU as a back end. None of this has run on one: docs/checked.md says what stood in for it.

There are two ways to reach the device. `driver` calls the Linux driver itself, and `xrt` goes through AMD's runtime.
Each implements the few calls that `interface` lists; `backend` does everything else, for both.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from iron.runtime.hardware.interface import Npu

_MODULES = {"npu": "driver", "xrt": "xrt"}
HARDWARE_BACKENDS = tuple(_MODULES)


def open_npu(backend: str) -> Npu:
    """This machine's NPU, by way of the back end of that name. The caller closes it."""
    npu: Npu = import_module(f"{__name__}.{_MODULES[backend]}").open_npu()
    return npu
