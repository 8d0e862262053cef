"""Images and containers. Callers are given an `Engine`, and never ask which one it is."""

from confucius.host.engines.base import SOURCE, Engine, Image
from confucius.host.engines.box import Box, Executed, Limits, Mount
from confucius.host.engines.choice import choose

__all__ = ["SOURCE", "Box", "Engine", "Executed", "Image", "Limits", "Mount", "choose"]
