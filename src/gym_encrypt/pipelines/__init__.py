"""Whole pipelines in one call."""

from gym_encrypt.pipelines.factory import make, make_vec
from gym_encrypt.pipelines.sources import EnvSource, make_raw
from gym_encrypt.pipelines.tiles import TaskImage, TileImage

__all__ = ["EnvSource", "TaskImage", "TileImage", "make", "make_raw", "make_vec"]
