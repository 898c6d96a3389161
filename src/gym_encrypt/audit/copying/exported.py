"""An exported policy in the clear: its layers in floats, without the rounding of shares."""

import numpy as np
from gymnasium.spaces import Box

from gym_encrypt.acting.actions import action_range
from gym_encrypt.acting.shares.network import BOX_SCALE, Weights
from gym_encrypt.acting.shares.operations import QUARTER, SQUARE_BITS, tanh_scale, tanh_unit
from gym_encrypt.acting.shares.plan import Layer, Step
from gym_encrypt.acting.shares.policy import ExportedPolicy
from gym_encrypt.audit.copying.choices import Choices
from gym_encrypt.transforms import Floats

# A convolution reads each cell many times, so a large batch would fill the memory.
_MOST_READS = 1 << 22


def exported_scores(policy: ExportedPolicy, rows: Floats) -> Floats:
    """The scores behind the policy's choices, in a unit of their own, or its clipped Box actions."""
    reads = sum(layer.gather.size + layer.size for layer in policy.plan.layers)
    batch = max(_MOST_READS // reads, 1)
    starts = range(0, len(rows), batch)
    return np.concatenate([_forward(policy, rows[start : start + batch]) for start in starts])


def _forward(policy: ExportedPolicy, rows: Floats) -> Floats:
    plan = policy.plan
    cells = np.zeros((len(rows), plan.cells))
    end = 1 + rows.shape[1]
    cells[:, 1:end] = plan.bounds.encode(rows)
    for layer, weights in zip(plan.layers, policy.weights, strict=True):
        sums = _combine(layer, cells[:, layer.gather], weights)
        values = _activate(layer.step, sums, weights)
        cells[:, end : end + layer.size] = values
        end += layer.size
    if isinstance(policy.action_space, Box):
        middle, half_width = action_range(policy.action_space)
        return middle + half_width * values / BOX_SCALE
    return Choices(policy.action_space).to_scores(values / QUARTER)


def _combine(layer: Layer, patches: Floats, weights: Weights) -> Floats:
    sums: Floats
    match layer.step.kind:
        case "matrix":
            products = patches.reshape(-1, patches.shape[-1]) @ weights.matrix.astype(np.float64)
            sums = products.reshape(len(patches), -1) + weights.bias
        case "diagonal":
            sums = patches.sum(axis=-1) * weights.matrix + weights.bias
        case "sum":
            sums = patches.sum(axis=-1)
        case "max":
            sums = patches.max(axis=-1)
    return sums


def _activate(step: Step, z: Floats, weights: Weights) -> Floats:
    factor: float = 2**step.value_bits / QUARTER
    if step.activation in ("clip", "wide tanh", "box"):
        z = z.clip(-weights.edge, weights.edge) * factor * weights.gain
    match step.activation:
        case "rescale":
            z = z * factor
        case "relu":
            z = np.maximum(z, step.slope * z) * factor
        case "square":
            z = np.square(z * 2**SQUARE_BITS / QUARTER) * 2 * factor
        case "tanh" | "wide tanh":
            z = np.tanh(z / tanh_scale(step.reach)) / tanh_unit(step.fine)
    return z
