"""The interface of Linux's amdxdna driver: its structures, constants and request numbers.

Fields are named as in the kernel's `amdxdna_accel.h` and `drm.h`, and each structure's docstring is its C name. A
test has a C compiler check all of this against those headers.
"""

from ctypes import Structure, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, sizeof
from enum import IntEnum
from typing import Any

from iron.device.fields import Field, Layout

NO_ADDRESS = (1 << 64) - 1
HEAP_BYTES = 64 << 20
"""The size of the heap that holds images and control code. Its mapping must start at a multiple of this, too."""
WAIT_FOR_SUBMIT = 2
"""A flag of `SyncobjTimelineWait`."""


class BufferType(IntEnum):
    """amdxdna_bo_type"""

    SHMEM = 1
    DEV_HEAP = 2
    DEV = 3
    CMD = 4


class Query(IntEnum):
    """amdxdna_drm_get_param"""

    AIE_STATUS = 0
    AIE_METADATA = 1
    HW_CONTEXTS = 5
    FIRMWARE_VERSION = 8


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class QosInfo(Structure):
    """amdxdna_qos_info"""

    _fields_ = _fields(c_uint32, "gops fps dma_bandwidth latency frame_exec_time priority")


class CreateHwctx(Structure):
    """amdxdna_drm_create_hwctx"""

    _fields_ = (
        *_fields(c_uint64, "ext ext_flags qos_p"),
        *_fields(c_uint32, "umq_bo log_buf_bo max_opc num_tiles mem_size umq_doorbell handle syncobj_handle"),
    )


class DestroyHwctx(Structure):
    """amdxdna_drm_destroy_hwctx"""

    _fields_ = _fields(c_uint32, "handle pad")


class CuConfig(Structure):
    """amdxdna_cu_config"""

    _fields_ = (("cu_bo", c_uint32), ("cu_func", c_uint8), ("pad", c_uint8 * 3))


class ConfigCu(Structure):
    """amdxdna_hwctx_param_config_cu"""

    _fields_ = (("num_cus", c_uint16), ("pad", c_uint16 * 3), ("cu_configs", CuConfig * 1))


class ConfigHwctx(Structure):
    """amdxdna_drm_config_hwctx"""

    _fields_ = (
        *_fields(c_uint32, "handle param_type"),
        ("param_val", c_uint64),
        *_fields(c_uint32, "param_val_size pad"),
    )


class CreateBo(Structure):
    """amdxdna_drm_create_bo"""

    _fields_ = (*_fields(c_uint64, "flags vaddr size"), *_fields(c_uint32, "type handle"))


class GetBoInfo(Structure):
    """amdxdna_drm_get_bo_info"""

    _fields_ = (
        *_fields(c_uint64, "ext ext_flags"),
        *_fields(c_uint32, "handle pad"),
        *_fields(c_uint64, "map_offset vaddr xdna_addr"),
    )


class SyncBo(Structure):
    """amdxdna_drm_sync_bo"""

    _fields_ = (*_fields(c_uint32, "handle direction"), *_fields(c_uint64, "offset size"))


class ExecCmd(Structure):
    """amdxdna_drm_exec_cmd"""

    _fields_ = (
        *_fields(c_uint64, "ext ext_flags"),
        *_fields(c_uint32, "hwctx type"),
        *_fields(c_uint64, "cmd_handles args"),
        *_fields(c_uint32, "cmd_count arg_count"),
        ("seq", c_uint64),
    )


class GetInfo(Structure):
    """amdxdna_drm_get_info"""

    _fields_ = (*_fields(c_uint32, "param buffer_size"), ("buffer", c_uint64))


class AieStatus(Structure):
    """amdxdna_drm_query_aie_status"""

    _fields_ = (("buffer", c_uint64), *_fields(c_uint32, "buffer_size cols_filled"))


class TileMetadata(Structure):
    """amdxdna_drm_query_aie_tile_metadata"""

    _fields_ = (
        *_fields(c_uint16, "row_count row_start dma_channel_count lock_count event_reg_count"),
        ("pad", c_uint16 * 3),
    )


class AieMetadata(Structure):
    """amdxdna_drm_query_aie_metadata"""

    _fields_ = (
        ("col_size", c_uint32),
        *_fields(c_uint16, "cols rows"),
        ("version", c_uint32 * 2),
        *_fields(TileMetadata, "core mem shim"),
    )


class HwctxInfo(Structure):
    """amdxdna_drm_query_hwctx"""

    _fields_ = (
        *_fields(c_uint32, "context_id start_col num_col pad"),
        ("pid", c_int64),
        *_fields(c_uint64, "command_submissions command_completions migrations preemptions errors"),
    )


class FirmwareVersion(Structure):
    """amdxdna_drm_query_firmware_version"""

    _fields_ = _fields(c_uint32, "major minor patch build")


class GemClose(Structure):
    """drm_gem_close"""

    _fields_ = _fields(c_uint32, "handle pad")


class SyncobjTimelineWait(Structure):
    """drm_syncobj_timeline_wait"""

    # Newer kernels have one more field, and take it as 0 where it is left out.
    _fields_ = (
        *_fields(c_uint64, "handles points"),
        ("timeout_nsec", c_int64),
        *_fields(c_uint32, "count_handles flags first_signaled pad"),
    )


_REQUEST = Layout(
    Field("number", 0, 7, 0), Field("driver", 0, 15, 8), Field("size", 0, 29, 16), Field("direction", 0, 31, 30)
)
_WRITE, _READ_AND_WRITE = 1, 3
_NUMBERS: dict[type[Structure], tuple[int, int]] = {
    GemClose: (0x09, _WRITE),
    CreateHwctx: (0x40, _READ_AND_WRITE),
    DestroyHwctx: (0x41, _READ_AND_WRITE),
    ConfigHwctx: (0x42, _READ_AND_WRITE),
    CreateBo: (0x43, _READ_AND_WRITE),
    GetBoInfo: (0x44, _READ_AND_WRITE),
    SyncBo: (0x45, _READ_AND_WRITE),
    ExecCmd: (0x46, _READ_AND_WRITE),
    GetInfo: (0x47, _READ_AND_WRITE),
    SyncobjTimelineWait: (0xCA, _READ_AND_WRITE),
}
REQUESTS = {
    argument: _REQUEST.word(number=number, driver=ord("d"), size=sizeof(argument), direction=direction)
    for argument, (number, direction) in _NUMBERS.items()
}
"""The ioctl that takes each structure."""

# A command lies in a buffer. Its form is in the driver's own `amdxdna_ctx.h`.
COMMAND_HEADER = Layout(
    Field("state", 0, 3, 0), Field("count", 0, 22, 12), Field("opcode", 0, 27, 23), Field("type", 0, 31, 28)
)
"""`count` is the number of words that follow."""
START_CU = 0
"""The opcode of a launch."""
CU_COMMAND = 3
"""The type that XRT gives it."""
HEALTH_REPORT = (1, 0)
"""The version and the generation that start the report with which the driver overwrites a command that timed out."""
