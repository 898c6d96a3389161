"""One run: train an agent under a protection, and audit that protection."""

import functools
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from grid import ENVS, HOMOMORPHIC, STRUCTURED, Result, Run
from gymnasium.envs.box2d.lunar_lander import heuristic
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

import gym_encrypt as ge
from gym_encrypt import he
from gym_encrypt.audit import AuditReport, audit
from gym_encrypt.pipelines.recipe import new_key
from gym_encrypt.transforms import Transform

REFERENCE_SIZE = 50_000
EVALUATION_EPISODES = 32
INFORMED_LABELS = 2000
INFORMED_FRAMES = 8


def rule_based_action(env: gym.Env, observation: np.ndarray) -> int:
    """What the owner's existing controller does: Gymnasium's own for the lander, or a push under the pole."""
    if env.spec.id.startswith("LunarLander"):
        return heuristic(env, observation)
    return int(observation @ [0.1, 0.3, 3, 1] > 0)


@functools.cache
def owners_log(env_id: str, seed: int) -> np.ndarray:
    """The reference. Each episode has its own share of random actions, to cover good and bad play."""
    random = np.random.default_rng(seed)
    env = gym.make(env_id)
    log = []
    while len(log) < REFERENCE_SIZE:
        observation, _ = env.reset(seed=int(random.integers(2**31)))
        randomness = random.random()
        ended = False
        while not ended:
            log.append(observation)
            action = rule_based_action(env, observation)
            if random.random() < randomness:
                action = int(random.integers(env.action_space.n))
            observation, _, terminated, truncated, _ = env.step(action)
            ended = terminated or truncated
    return np.array(log[:REFERENCE_SIZE])


def factory_for(run: Run) -> Callable[[], gym.Env]:
    """A function that makes the run's protected env."""
    name, _, strength = run.setting.partition("=")
    task = ENVS[run.env_id]
    raw = functools.partial(gym.make, run.env_id)
    if name == "none":
        return raw
    if name == "epsilon":
        return lambda: ge.PrivateNoise(raw(), float(strength), task.low, task.high)
    if name == "k":
        return lambda: ge.KSame(raw(), owners_log(run.env_id, run.seed), int(strength))
    if name == "share":
        return lambda: ge.Marginals(raw(), owners_log(run.env_id, run.seed), float(strength))
    cipher = "he" if name in HOMOMORPHIC else name
    return functools.partial(ge.make, run.env_id, cipher=cipher, key=new_key(cipher))


class Batched(VecEnvWrapper):
    """One wrapper's transform for all envs at once, as each call of OpenDP has a fixed cost."""

    def __init__(self, envs: VecEnv, transform: Transform) -> None:
        super().__init__(envs, transform.space)
        self._transform = transform

    def reset(self) -> np.ndarray:
        return self._transform(self.venv.reset())

    def step_wait(self) -> tuple:
        observations, rewards, ends, infos = self.venv.step_wait()
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = self._transform(info["terminal_observation"])
        return self._transform(observations), rewards, ends, infos


def training_envs(run: Run) -> VecEnv:
    """The run's protected envs, for Stable-Baselines3."""
    count = ENVS[run.env_id].envs
    make_env = factory_for(run)
    if run.setting in STRUCTURED:
        return Batched(make_vec_env(lambda: gym.make(run.env_id), count), make_env().transform)
    return make_vec_env(make_env, count)


def ppo_return(run: Run) -> float:
    """Train PPO, and give its mean return in new episodes."""
    torch.set_num_threads(1)
    task = ENVS[run.env_id]
    envs = VecNormalize(training_envs(run), gamma=task.gamma)
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda remaining: task.rate * remaining,
        n_steps=task.rollout,
        batch_size=task.batch,
        n_epochs=8,
        gamma=task.gamma,
        gae_lambda=task.gae_lambda,
        ent_coef=task.entropy,
        policy_kwargs={"optimizer_kwargs": {"fused": True, "eps": 1e-5}},
        # Env i gets this seed plus i, and no two runs may share an env's seed.
        seed=run.seed * task.envs,
        device="cpu",
    )
    model.learn(task.steps)
    envs.training = False
    # Actions are sampled, as in training. A greedy lander may hover until its time is up.
    mean_return, _ = evaluate_policy(model, envs, EVALUATION_EPISODES, deterministic=False)
    return float(mean_return)


def homomorphic_return(run: Run) -> float:
    """Train under CKKS with the library's defaults, and give the mean return in new episodes."""
    options = he.QOptions(seed=run.seed) if run.setting == "q" else he.Options(seed=run.seed)
    return he.train(run.env_id, options, method=run.setting, reset_seed=run.seed).mean_return


def probe_accuracy(report: AuditReport) -> float:
    """The share of steps at which the audit's probe read the state from the observations."""
    return next(measure.value for measure in report.measures if measure.name == "State probe")


@functools.cache
def audited(run: Run) -> tuple[float, float, float]:
    """The accuracies of the default probe, of the informed one, and of the commonest guess."""
    make_env = factory_for(run)
    default = audit(make_env(), seed=run.seed, channels="observations")
    stacked = gym.wrappers.FrameStackObservation(make_env(), INFORMED_FRAMES)
    informed = audit(stacked, labelled=INFORMED_LABELS, seed=run.seed, channels="observations")
    return probe_accuracy(default), probe_accuracy(informed), default.figures["probe_majority"]


def measure(run: Run) -> Result:
    """Train, and audit."""
    start = time.process_time()
    if run.setting in HOMOMORPHIC:
        mean_return = homomorphic_return(run)
        # Both ways to learn show the provider the same kind of ciphertext, so one audit serves.
        run = run._replace(setting=HOMOMORPHIC[0])
    else:
        mean_return = ppo_return(run)
    cpu_seconds = time.process_time() - start
    return Result(mean_return, *audited(run), cpu_seconds)
