"""The built-in tasks: bugs injected into small packages, and the image that they run on."""

from turngym.envs.swe.builtin.image import default_image
from turngym.envs.swe.builtin.tasks import load

__all__ = ["default_image", "load"]
