"""Two bindings of Microsoft SEAL behind one protocol."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from gym_encrypt.errors import FormatError
from gym_encrypt.extras import require
from gym_encrypt.lattice.hazmat import Material
from gym_encrypt.lattice.parameters import Parameters

BackendName = Literal["seal", "pyfhel"]
Ciphertext = Any
Plaintext = Any

_EXTRAS = {"seal": "he", "pyfhel": "pyfhel"}


class Backend(Protocol):
    """SEAL under one key. Only ``add`` and ``add_plain`` change an argument: their first."""

    def __init__(self, parameters: Parameters, material: Material) -> None: ...

    @staticmethod
    def generate(parameters: Parameters, rotations: Sequence[int]) -> Material:
        """Draw a secret key and what is derived from it."""

    def encode(self, slots: NDArray[Any], scale: float, drop: int = 0) -> Plaintext:
        """Encode, for a ciphertext that has lost ``drop`` primes. BFV ignores the scale."""

    def encrypt(self, plaintext: Plaintext) -> Ciphertext: ...
    def decrypt(self, ciphertext: Ciphertext) -> NDArray[Any]: ...
    def load(self, payload: bytes) -> Ciphertext: ...
    def dump(self, ciphertext: Ciphertext) -> bytes: ...
    def add(self, a: Ciphertext, b: Ciphertext) -> Ciphertext: ...
    def add_plain(self, a: Ciphertext, b: Plaintext) -> Ciphertext: ...
    def multiply_plain(self, a: Ciphertext, b: Plaintext) -> Ciphertext: ...
    def rotate(self, a: Ciphertext, steps: int) -> Ciphertext: ...
    def square(self, a: Ciphertext) -> Ciphertext: ...
    def rescale(self, a: Ciphertext) -> Ciphertext: ...


def pick(name: BackendName | None) -> BackendName:
    """``name``, or by default seal-python, unless only Pyfhel is installed."""
    if name is None:
        return "pyfhel" if not find_spec("seal") and find_spec("Pyfhel") else "seal"
    if name not in _EXTRAS:
        raise ValueError(f"There is no backend {name!r}. Pass seal or pyfhel.")
    return name


def backend_class(name: str) -> type[Backend]:
    """Import a binding."""
    found: type[Backend] = require(f"{__name__}.{name}_binding", _EXTRAS[name]).Binding
    return found


def open_backend(name: str, parameters: Parameters, material: Material) -> Backend:
    """Load ``material`` into a binding."""
    binding = backend_class(name)
    with reading("key"):
        return binding(parameters, material)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Report SEAL's refusal of outside data as a :class:`FormatError`."""
    try:
        yield
    except FormatError:
        raise
    except (RuntimeError, ValueError, IndexError, ArithmeticError, MemoryError) as error:
        raise FormatError(f"The {what} is damaged; SEAL says: {error}.") from None
