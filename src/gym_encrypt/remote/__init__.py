"""Owner and provider on separate machines. ``Server`` and ``connect`` carry any dialogue."""

from gym_encrypt.extras import needs_extra

with needs_extra("he"):
    from gym_encrypt.offering import RemoteEnv
    from gym_encrypt.remote.acting import PolicyServer, RemotePolicy
    from gym_encrypt.remote.client import connect
    from gym_encrypt.remote.envs import EnvServer, offer_env
    from gym_encrypt.remote.limits import Limits
    from gym_encrypt.remote.link import SocketLink
    from gym_encrypt.remote.security import Security
    from gym_encrypt.remote.server import Server
    from gym_encrypt.remote.training import TrainingServer, join_training
    from gym_encrypt.training.evolution.messages import Returns, Round
    from gym_encrypt.training.evolution.owner import Owner

__all__ = [
    "EnvServer",
    "Limits",
    "Owner",
    "PolicyServer",
    "RemoteEnv",
    "RemotePolicy",
    "Returns",
    "Round",
    "Security",
    "Server",
    "SocketLink",
    "TrainingServer",
    "connect",
    "join_training",
    "offer_env",
]
