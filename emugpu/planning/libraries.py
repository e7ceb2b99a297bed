"""Every library that emugpu emulates."""

from emugpu.devices.device import Device
from emugpu.planning.cublas.library import CUBLAS
from emugpu.planning.library import Library
from emugpu.planning.onednn2.library import ONEDNN_2
from emugpu.planning.onednn3.library import ONEDNN_3

LIBRARIES = {each.name: each for each in (ONEDNN_2, ONEDNN_3, CUBLAS)}


def library_of(device: Device) -> Library:
    return LIBRARIES[device.library]
