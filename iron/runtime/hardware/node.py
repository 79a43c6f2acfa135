"""Finding and opening the NPU's device node on Linux, and saying what is wrong where that fails."""

import errno
import os
import platform
import sys
import weakref
from ctypes import Structure, addressof, sizeof
from pathlib import Path
from typing import TypeVar

from iron.runtime.hardware import amdxdna
from iron.runtime.hardware.interface import DeviceError

SYSFS, DEVICE_NODES = Path("/sys"), Path("/dev/accel")
_AMD = "0x1022"
_FIRMWARE_FOLDERS = {"0x1502": "1502_00", "0x17f0": "17f0_*"}
"""By the PCI id of each NPU."""
KERNEL_LOG = "`sudo dmesg | grep amdxdna` has the driver's reason"

Argument = TypeVar("Argument", bound=Structure)


def firmware_version() -> str:
    """For a host that does not open the node. Only Linux's driver publishes it."""
    files = sorted(SYSFS.glob("class/accel/accel*/device/fw_version"))
    return files[0].read_text().strip() if files else "unknown"


class DeviceNode:
    """The open device. Everything made through it is released once it is closed and its memory is unmapped."""

    def __init__(self) -> None:
        # Other makers' accelerators are numbered among these nodes. Only amdxdna has this attribute.
        names = sorted(SYSFS.glob("class/accel/accel*/device/vbnv"))
        if not names:
            raise _absent()
        self.name = names[0].read_text().strip()
        self.path = DEVICE_NODES / names[0].parents[1].name
        try:
            self.descriptor = os.open(self.path, os.O_RDWR)
        except OSError as error:
            raise DeviceError(f"{self.path} cannot be opened: {error.strerror}", hint=self._remedy(error)) from None
        self.close = weakref.finalize(self, os.close, self.descriptor)

    def _remedy(self, error: OSError) -> str:
        if error.errno in (errno.EACCES, errno.EPERM):
            return f"join its group with `sudo usermod -aG $(stat -c %G {self.path}) $USER`, and log in again"
        if error.errno == errno.ENOENT:
            return f"the driver is loaded, so this may be a container; start it with --device {self.path}"
        return f"the driver needs the IOMMU, so boot without amd_iommu=off or iommu=off; {KERNEL_LOG}"

    def call(self, argument: Argument) -> Argument:
        """Make the ioctl that takes this structure, and give it back with its results. A failure is an OSError."""
        import fcntl

        while True:
            try:
                fcntl.ioctl(self.descriptor, amdxdna.REQUESTS[type(argument)], argument)
            except InterruptedError:
                continue
            return argument

    def query(self, what: amdxdna.Query, result: Argument) -> Argument:
        """Have the driver fill a structure in."""
        self.call(amdxdna.GetInfo(param=what, buffer_size=sizeof(result), buffer=addressof(result)))
        return result


def _absent() -> DeviceError:
    if sys.platform != "linux":
        return DeviceError(f"backend='npu' calls the Linux driver, and this is {sys.platform}", hint="use 'xrt'")
    for vendor in SYSFS.glob("bus/pci/devices/*/vendor"):
        firmware = _FIRMWARE_FOLDERS.get(vendor.with_name("device").read_text().strip())
        if firmware is None or vendor.read_text().strip() != _AMD:
            continue
        if (SYSFS / "module/amdxdna").exists():
            hint = f"it needs firmware that fits it in /lib/firmware/amdnpu/{firmware}, so update linux-firmware; "
            return DeviceError("the amdxdna driver is loaded, but did not take the NPU", hint=hint + KERNEL_LOG)
        hint = f"it is part of Linux from 6.14, and this is {platform.release()}; try `sudo modprobe amdxdna`"
        return DeviceError("this machine has an NPU, but the amdxdna driver is not loaded", hint=hint)
    hint = "on a Ryzen AI machine, enable the NPU (or IPU) in the firmware settings; a virtual machine cannot use it"
    return DeviceError("this machine has no NPU that Linux can see", hint=hint)
