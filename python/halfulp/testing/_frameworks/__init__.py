"""Each framework's arrays and autograd behind one interface. Only the one asked for is imported."""

import importlib

from .._case import require_choice
from .base import Framework

_CLASSES = {
    "numpy": ("numpy", "NumPy"),
    "torch": ("torch", "Torch"),
    "paddle": ("paddle", "Paddle"),
    "paddle-static": ("paddle", "StaticPaddle"),
    "jax": ("jax", "Jax"),
}


def load(name: str, device: str, bfloat16_as_uint16: bool = False) -> Framework:
    require_choice("framework", name, _CLASSES)
    module, class_name = _CLASSES[name]
    if name == "numpy" and bfloat16_as_uint16:
        class_name = "NumPyWithUint16"
    framework_class = getattr(importlib.import_module(f".{module}", __name__), class_name)
    try:
        framework: Framework = framework_class(device)
    except Exception as error:  # each framework refuses a device with a type of its own
        raise ValueError(f"{name} cannot use device {device!r}: {error}") from error
    return framework
