"""The provider's side of acting: policies evaluated on ciphertext."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_encrypt.acting.polynomial import plan
from gym_encrypt.acting.polynomial.circuit import Circuit
from gym_encrypt.acting.polynomial.keys import HEPublicKey
from gym_encrypt.acting.polynomial.policy import PolynomialPolicy
from gym_encrypt.acting.polynomial.scaling import rescale
from gym_encrypt.acting.polynomial.settings import PolicySettings
from gym_encrypt.errors import FormatError
from gym_encrypt.lattice import backends, message
from gym_encrypt.lattice.message import Ciphertext

_CACHED_BATCH_SIZES = 3


class EncryptedPolicy:
    """Evaluates a policy on encrypted observations, with public material only.

    Args:
        policy: The policy. Or several of one shape, each of which gets ``repeat`` rows of a batch in turn.
        public_key: ``he_key.public()``, of a key made with ``layers=policy.layers``.
        repeat: For several policies. It must be even if they are linear, as two rows share each slot.

    Raises:
        RangeError: The weights cannot be rescaled to give right scores under this key.

    Example:
        >>> import gym_encrypt as ge
        >>> policy = PolynomialPolicy([[[1, 2], [-1, 0]]], [[0, 10]])
        >>> key = ge.HEKey.generate(layers=policy.layers)
        >>> agent = EncryptedPolicy(policy, key.public())
        >>> key.decrypt(agent(key.encrypt([1, 1]))).round(2)
        array([3., 9.])
    """

    def __init__(
        self, policy: PolynomialPolicy | Sequence[PolynomialPolicy], public_key: HEPublicKey, repeat: int = 2
    ) -> None:
        if not isinstance(public_key, HEPublicKey):
            raise TypeError(
                f"EncryptedPolicy takes public material only, but got {type(public_key).__name__}. "
                "Pass he_key.public()."
            )
        self.policy = policy
        self.public_key = public_key
        self._repeat = repeat
        policies = [policy] if isinstance(policy, PolynomialPolicy) else policy
        layers = policies[0].layers
        settings = public_key.settings
        if not isinstance(settings, PolicySettings) or any(
            each.layers != settings.layers for each in policies
        ):
            raise ValueError(
                f"The policy has layers {layers}, but the key was made for layers="
                f"{getattr(settings, 'layers', None)}. Make it with HEKey.generate(layers={layers})."
            )
        self._settings = settings
        self._shared = len(policies) == 1
        if not self._shared and (repeat < 1 or (settings.parameters.paired and repeat % 2)):
            raise ValueError(f"repeat must be above 0, and even for linear policies, not {repeat}.")
        self._members = np.arange(len(policies)).repeat(1 if self._shared else repeat)
        self._scaled = rescale(policies, settings)
        self._scaled.check_noise(noisy=False)
        self._exponents = self._scaled.exponents[self._members].astype(message.EXPONENT).tobytes()
        self._circuits: dict[int, list[list[Circuit]]] = {}
        self._for_lanes(settings.layout(len(self._members), layers[0]).lanes)

    def _for_lanes(self, lanes: int) -> list[list[Circuit]]:
        """The circuits of each group of observations. One policy's serve every group."""
        if lanes not in self._circuits:
            if len(self._circuits) == _CACHED_BATCH_SIZES:
                del self._circuits[next(iter(self._circuits))]
            replies = plan.plan(self._settings.layers, self._settings.parameters.slots, lanes)
            groups = np.pad(self._members, (0, -len(self._members) % lanes), "edge").reshape(-1, lanes)
            self._circuits[lanes] = [
                [
                    Circuit(self.public_key.engine, self._settings, layers, self._scaled, members)
                    for layers in replies
                ]
                for members in groups
            ]
        return self._circuits[lanes]

    def __call__(self, ciphertext: Ciphertext | bytes) -> Ciphertext:
        """The encrypted scores for a message of one observation or many, or for a vector env's messages."""
        if message.is_stack(ciphertext):
            return np.stack([self(np.asarray(row)) for row in ciphertext])
        key = self.public_key
        header, _, parts = key.open(ciphertext)
        layout = header.layout
        if header.reply:
            raise FormatError("This ciphertext holds scores. Pass an encrypted observation.")
        if not self._shared and layout.vectors != len(self._members):
            raise FormatError(
                f"The policies take {len(self._members)} rows, but the batch has {layout.vectors}."
            )
        self._scaled.check_noise(header.noisy)
        circuits = self._for_lanes(layout.lanes)
        out: list[bytes | bytearray] = [self._exponents * (layout.vectors if self._shared else 1)]
        with backends.reading("ciphertext"):
            for group in range(layout.groups):
                inputs = [
                    key.engine.load(part)
                    for part in parts[group * layout.chunks : (group + 1) * layout.chunks]
                ]
                out += [circuit(inputs) for circuit in circuits[group % len(circuits)]]
        reply = key.settings.layout(layout.vectors, layout.size, reply=True)
        return message.write(key.header(reply, header.batched, reply=True), out)

    def __reduce__(self) -> tuple[Any, ...]:
        return EncryptedPolicy, (self.policy, self.public_key, self._repeat)
