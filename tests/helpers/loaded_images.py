"""What the stand-ins for the driver and for pyxrt run: the simulator, with only the bytes that they were given."""

from iron.formats import image
from iron.runtime.hardware.interface import generation_of
from iron.sim.image_machine import ImageMachine


def array_with(pdi, device_name, columns):
    return ImageMachine(image.read(pdi)._replace(columns=columns), generation_of(device_name), strict=True)
