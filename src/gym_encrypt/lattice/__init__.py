"""Microsoft SEAL, with no notion of a policy: parameters, keys, messages and both bindings."""

from gym_encrypt.lattice.backends import Backend, BackendName, backend_class, pick
from gym_encrypt.lattice.hazmat import Material
from gym_encrypt.lattice.keys import LatticeKey
from gym_encrypt.lattice.message import Header
from gym_encrypt.lattice.packing import Layout
from gym_encrypt.lattice.parameters import BFV, DEFAULT_BOUND, STORAGE, Parameters, Scheme
from gym_encrypt.lattice.public import PublicKey, Settings

__all__ = [
    "BFV",
    "DEFAULT_BOUND",
    "STORAGE",
    "Backend",
    "BackendName",
    "Header",
    "LatticeKey",
    "Layout",
    "Material",
    "Parameters",
    "PublicKey",
    "Scheme",
    "Settings",
    "backend_class",
    "pick",
]
