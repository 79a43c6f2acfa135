"""What the stand-ins for the driver and for pyxrt run: the simulator, with only the bytes that they were given.

A defect is a function from an instruction to the one that the cores run in its place. If that is for another slot, it
takes the place of the whole bundle.
"""

import struct
from functools import cache

from iron.device.isa import instruction_set
from iron.formats import image, txn
from iron.runtime.hardware.interface import generation_of
from iron.sim.image_machine import ImageMachine


def array_with(pdi, device_name, columns, defect=None):
    loaded, generation = image.read(pdi)._replace(columns=columns), generation_of(device_name)
    if defect:
        (commands,) = loaded.configurations.values()
        isa = instruction_set(generation.architecture)
        ops = tuple(_misread(op, isa, defect) if image.program_place(op) else op for op in commands.ops)
        loaded = loaded._replace(configurations={0: commands._replace(ops=ops)})
    return ImageMachine(loaded, generation, strict=True)


@cache
def _misread(write, isa, defect):
    code = b""
    for bundle in isa.decode(struct.pack(f"<{len(write.data)}I", *write.data)):
        instructions = [defect(instruction) for instruction in bundle.instructions]
        if strays := [
            new
            for new, old in zip(instructions, bundle.instructions, strict=True)
            if new.opcode.slot != old.opcode.slot
        ]:
            instructions = isa.filled(strays[:1], bundle.size)
        code += isa.encode(instructions)
    return txn.BlockWrite(write.address, struct.unpack(f"<{len(write.data)}I", code))
