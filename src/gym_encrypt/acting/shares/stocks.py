"""How many masks a policy takes, and how many to keep."""

import functools
from typing import Any

from gymnasium.spaces import Space

from gym_encrypt.acting.shares.plan import GROUP, Plan
from gym_encrypt.acting.shares.rehearsal import count_pieces
from gym_encrypt.acting.shares.secrecy import Party
from gym_encrypt.errors import RangeError

MAX_STOCK_BYTES = 128 << 20
"""Once a party has this much prepared for one connection, no more is prepared."""

_PIECE_BYTES = 8 * (GROUP + 1)
_AHEAD = 64
_MOST_ROWS = 256


def stock_bytes(party: Party) -> int:
    """The size of what the provider has prepared. The owner also holds the masks of each layer's inputs."""
    layers = sum(8 * layer.size * stock.rows for layer, stock in party.layer_shares.items())
    return layers + _PIECE_BYTES * party.dot_shares.rows


class Needs:
    """What batches of a plan take.

    Attributes:
        most_ahead: For how many single actions the masks fit in memory.
        ahead: For how many they are kept ready.
        most_rows: The largest batch.
    """

    def __init__(self, plan: Plan, action_space: Space[Any]) -> None:
        self.pieces = functools.cache(functools.partial(count_pieces, plan, action_space))
        """From the rows of a batch to the pieces of inner products that it takes."""
        layer_bytes = 8 * sum(layer.size + len(layer.cells) for layer in plan.matrix_layers)
        action_bytes = layer_bytes + _PIECE_BYTES * self.pieces(1)
        # Blocks are prepared whole, so a stock can be one block larger than is needed.
        self.most_ahead = (MAX_STOCK_BYTES - (plan.block - 1) * layer_bytes - (1 << 20)) // action_bytes
        if self.most_ahead < 1:
            raise RangeError(
                f"The masks for one action of this network take {action_bytes >> 20} MiB, and the limit is "
                f"{MAX_STOCK_BYTES >> 20} MiB. Export a network with fewer units."
            )
        self.ahead = min(self.most_ahead, _AHEAD)
        self.most_rows = min(self.most_ahead, _MOST_ROWS)

    def is_stocked(self, party: Party) -> bool:
        """Whether three quarters of what is kept ready are still there."""
        actions = 0.75 * self.ahead
        layers = all(stock.rows >= actions for stock in party.layer_shares.values())
        return layers and party.dot_shares.rows >= actions * self.pieces(1)
