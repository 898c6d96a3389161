"""Homomorphic encryption for users: keys, policies that run on ciphertext, and ways to get such policies."""

from gym_encrypt.acting.actions import to_actions
from gym_encrypt.acting.actor import LocalPolicy
from gym_encrypt.acting.features import FeatureMap, feature_env
from gym_encrypt.acting.polynomial.distillation import DistillationReport, DistilledPolicy, distill
from gym_encrypt.acting.polynomial.encrypted import EncryptedPolicy
from gym_encrypt.acting.polynomial.keys import HEKey, HEPublicKey
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.shares.exporter import export
from gym_encrypt.acting.shares.policy import ExportedPolicy, ExportReport
from gym_encrypt.training.curve import Point
from gym_encrypt.training.evolution.local import Result, train
from gym_encrypt.training.evolution.options import Options

__all__ = [
    "DistillationReport",
    "DistilledPolicy",
    "EncryptedPolicy",
    "ExportReport",
    "ExportedPolicy",
    "FeatureMap",
    "HEKey",
    "HEPublicKey",
    "LocalPolicy",
    "Options",
    "Point",
    "PolynomialPolicy",
    "Result",
    "distill",
    "export",
    "feature_env",
    "to_actions",
    "train",
]
