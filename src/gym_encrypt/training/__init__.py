"""Distillation, and the owner's and the provider's halves of private training."""

from gym_encrypt.training.actions import to_actions
from gym_encrypt.training.actor import LocalPolicy
from gym_encrypt.training.distillation import distill
from gym_encrypt.training.features import FeatureMap, feature_env
from gym_encrypt.training.local import train
from gym_encrypt.training.options import Options

__all__ = ["FeatureMap", "LocalPolicy", "Options", "distill", "feature_env", "to_actions", "train"]
