"""Which parameters, scales and slots a policy of a given shape takes."""

import functools
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

from gym_encrypt.acting.polynomial import plan
from gym_encrypt.errors import FormatError
from gym_encrypt.lattice import BFV, STORAGE, Layout, Parameters, Settings

MAX_INPUTS = 65536
MAX_WIDTH = 512
MAX_FIRST_LAYER = 1 << 20


class _Depth(NamedTuple):
    """The parameters for one number of layers, and log2 of the scales of the features and of each layer."""

    parameters: Parameters
    input_bits: int = 0
    weight_bits: tuple[int, ...] = ()


# Each layer of a deep policy uses one prime up, from the end.
_ONE_HIDDEN_PRIMES = 0xFFFFFFFFFFD8001, 0xFFFFFFFFFFE8001, 0x3FFF4001, 0xFFFFFFFFFFFC001
# One prime pays for a square and the product after it, so there are four levels and not six.
_TWO_HIDDEN_PRIMES = 0x1FFFFFFFFB4001, 0xFFFFFFFFC001, 0x7FFFFFFFFB4001, 0x3E4001, 0xFFFFFDC001
_BY_HIDDEN_LAYERS = (
    _Depth(Parameters(2, "ckks", 2048, STORAGE.primes)),
    _Depth(Parameters(3, "ckks", 8192, _ONE_HIDDEN_PRIMES, deep=True), 34, (32, 28)),
    _Depth(Parameters(4, "ckks", 8192, _TWO_HIDDEN_PRIMES, deep=True), 28, (24, 25, 24)),
)


def check_layers(layers: Sequence[int]) -> tuple[int, ...]:
    """Return the sizes of a policy's layers as a tuple, or say why no parameters fit them."""
    if not isinstance(layers, Sequence) or not all(
        isinstance(size, numbers.Integral) and size > 0 for size in layers
    ):
        raise ValueError("layers must be whole numbers above 0, from features to scores: (8, 64, 64, 4).")
    sizes = tuple(int(size) for size in layers)
    if not 2 <= len(sizes) <= 4:
        raise ValueError(
            f"layers has {len(sizes)} sizes, but the parameters have depth for features, at most two hidden "
            "layers, and scores. Pass 2 to 4 sizes."
        )
    if sizes[0] > MAX_INPUTS or max(sizes[1:]) > MAX_WIDTH or sizes[0] * sizes[1] > MAX_FIRST_LAYER:
        raise ValueError(
            f"layers={sizes} is too wide to encode in memory. The limits are {MAX_INPUTS} features, "
            f"{MAX_WIDTH} units in each later layer, and {MAX_FIRST_LAYER} weights in the first."
        )
    return sizes


class PolicySettings(Settings):
    """The settings of a key on whose ciphertexts a policy with these ``layers`` runs."""

    def __init__(self, layers: Sequence[int], bound: float) -> None:
        self.layers = check_layers(layers)
        parameters, input_bits, self.weight_bits = _BY_HIDDEN_LAYERS[len(self.layers) - 2]
        super().__init__(parameters, bound)
        self.rotations = plan.rotations(self.layers, parameters.slots)
        self.summed = plan.widths(self.layers, parameters.slots)[0]
        """The rows of slots that add up to a linear policy's scores."""
        if not parameters.deep:
            # Features and weights share the room. Encryption is noisier than rounding, so features get more.
            # With more features, the largest score and the sum of the weights' rounding errors both grow.
            inputs = self.layers[0]
            room = parameters.spare_bits(bound) + math.log2(min(inputs, plan.MAX_SUMMED) / inputs**0.75)
            input_bits = math.floor(room / 2) + 3
        self.scale = 2.0**input_bits

    def layout(self, count: int, size: int, reply: bool = False) -> Layout:
        """Where ``count`` observations of ``size`` features lie, or their scores."""
        if not reply and size != self.layers[0]:
            raise ValueError(
                f"The key was made for {self.layers[0]} features (layers={self.layers}), but the observation "
                f"has {size}. Generate a key whose layers start with {size}."
            )
        return _layout(self.layers, self.parameters.slots, count, reply)

    def step_bytes(self, count: int) -> int:
        """The longer of a message of ``count`` observations and the policy's reply to it."""
        return max(self.message_bytes(self.layout(count, self.layers[0], way), way) for way in (False, True))


@functools.lru_cache(maxsize=512)
def _layout(layers: tuple[int, ...], slots: int, count: int, reply: bool) -> Layout:
    # A linear policy's lanes come in pairs: the two parts of a complex slot.
    least = 2 if len(layers) == 2 else 1
    lanes = min(plan.power_of_two(max(count, least)), plan.max_lanes(layers, slots))
    if reply:
        # The scores lie in a deep policy's slots, or in the sums down a linear policy's rows.
        replies = plan.plan(layers, slots, lanes)
        return Layout(count, layers[-1], lanes, lanes * replies[0][-1].stride, len(replies))
    # Each feature fills an equal share of the slots.
    stride = slots // plan.widths(layers, slots)[0]
    return Layout(count, layers[0], lanes, stride, math.ceil(layers[0] * stride / slots))


def choose_settings(scheme: str, layers: Sequence[int] | None, bound: float) -> Settings:
    """The smallest settings for a key with these options."""
    if scheme not in ("ckks", "bfv"):
        raise ValueError(f"There is no scheme {scheme!r}. Pass ckks for floats or bfv for exact integers.")
    if layers is None:
        return Settings(BFV if scheme == "bfv" else STORAGE, bound)
    if scheme == "bfv":
        raise ValueError("Policies run on CKKS. Pass scheme='ckks', or leave layers out.")
    return PolicySettings(layers, bound)


def to_fields(settings: Settings) -> dict[str, Any]:
    """Settings as they are stored."""
    return {
        "scheme": settings.parameters.scheme,
        "layers": list(settings.layers) if isinstance(settings, PolicySettings) else None,
        "bound": settings.bound,
        "degree": settings.parameters.degree,
        "primes": list(settings.parameters.primes),
    }


def from_fields(fields: dict[str, Any]) -> Settings:
    """Read what :func:`to_fields` gave."""
    try:
        settings = choose_settings(fields["scheme"], fields["layers"], fields["bound"])
    except (KeyError, ValueError) as error:
        raise FormatError(f"The key's settings are damaged: {error}") from None
    if to_fields(settings) != fields:
        raise FormatError("The key has parameters that this gym-encrypt does not know. Upgrade it.")
    return settings
