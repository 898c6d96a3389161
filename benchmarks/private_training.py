"""Private training beside the same training in the clear.

Two runs drift apart as soon as noise tips one action, and then differ in length by luck. So each round of
one encrypted run is played again in the clear, with the same policies and seeds, and both are timed.
"""

import argparse
import json
import time

from gym_encrypt import he
from gym_encrypt.acting.features import as_features
from gym_encrypt.acting.pool import EnvPool
from gym_encrypt.benchmark.timing import hardware
from gym_encrypt.protocol import LocalLink
from gym_encrypt.training.evolution.local import in_the_clear
from gym_encrypt.training.evolution.messages import Returns, Round
from gym_encrypt.training.evolution.owner import Owner
from gym_encrypt.training.evolution.provider import Training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="LunarLander-v3")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--generations", type=int, default=he.Options.generations)
    args = parser.parse_args()
    owner, twin = (Owner(EnvPool(args.env, as_features), seed=args.seed) for _ in range(2))
    training = Training(he.Options(seed=args.seed, generations=args.generations), None, "seal")
    replay_seconds = 0.0

    def replay(asked: Round, returns: Returns) -> None:
        """The provider has yet to read the returns, so it gives the same round again."""
        nonlocal replay_seconds
        start = time.process_time()
        _, policies = training.trainer.next_round()
        twin.play(asked, in_the_clear(policies, asked.episodes, training.trainer.units))
        replay_seconds += time.process_time() - start

    start = time.process_time()
    with LocalLink(training) as link:
        owner.train(link, owner.join(link, "seal"), replay)
    seconds = time.process_time() - start - replay_seconds
    result = {
        "encrypted": {"cpu_seconds": seconds, "steps": owner.steps, "mean_return": owner.mean_return},
        "clear": {"cpu_seconds": replay_seconds, "steps": twin.steps, "mean_return": twin.mean_return},
        "generations": training.trainer.generation,
        "ratio": seconds / replay_seconds,
        "hardware": hardware(),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
