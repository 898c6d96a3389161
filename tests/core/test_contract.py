"""Every wrapper, held to every rule."""

import copy
import functools
import multiprocessing
import pickle
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import SubprocVecEnv
from toys import noise

import gym_encrypt as ge
from gym_encrypt.wrappers.ciphers import CipherWrapper

KEY = ge.Key(bytes(range(100, 132)))
ROOM = "MiniGrid-Empty-Random-6x6-v0"


def picture():
    return noise(shape=[21, 16, 3])


def vector():
    return noise(shape=[8], dtype="float32", low=-2, high=2)


def gray_room():
    return ge.Grayscale(ge.Downsample(ge.FullFrame(ge.make_raw(ROOM, max_steps=5))))


def blackjack():
    return gym.make("Blackjack-v1")


def room():
    return ge.make_raw(ROOM, max_steps=5)


def observations_of(make):
    env = make()
    return np.array([env.reset(seed=seed)[0] for seed in range(100, 130)])


CASES = {
    "Downsample": (picture, {"factor": (3, 2)}),
    "Grayscale": (picture, {}),
    "DirectionEncode": (gray_room, {}),
    "Crop": (picture, {"border": (1, 2, 0, 3)}),
    "Discretize": (vector, {"bins": np.arange(2, 10), "low": -1.0}),
    "WallPad": (functools.partial(noise, shape=[5, 3]), {}),
    "PKCS7Pad": (vector, {"shape": (6, 8)}),
    "Flatten": (blackjack, {}),
    "FullFrame": (room, {}),
    "TileImage": (room, {}),
    "TaskImage": (room, {"words": 8}),
    "ToFloat": (picture, {}),
    "ToFloat/bits": (picture, {"bits": True}),
    "DeterministicShuffle": (vector, {"key": KEY}),
    "DeterministicShuffle/shape": (picture, {"key": KEY, "keep_shape": True}),
    "AESECB": (vector, {"key": KEY}),
    "AESECB/shape": (picture, {"key": KEY, "keep_shape": True}),
    "AESCBC": (vector, {"key": KEY}),
    "AESCBC/shape": (noise, {"key": KEY, "keep_shape": True}),
    "HomomorphicEncrypt/ckks/seal": (picture, {}),
    "HomomorphicEncrypt/bfv/seal": (picture, {}),
    "HomomorphicEncrypt/ckks/pyfhel": (picture, {}),
    "HomomorphicEncrypt/bfv/pyfhel": (picture, {}),
    "PrivateNoise": (vector, {"epsilon": 4000, "low": -3, "high": np.linspace(3, 4, 8)}),
    "PrivateNoise/picture": (noise, {"epsilon": 400}),
    "KSame": (vector, {"reference": observations_of(vector), "k": 3}),
    "KSame/picture": (picture, {"reference": observations_of(picture), "k": 3}),
    "Marginals": (picture, {"reference": observations_of(picture), "share": 0.5}),
}
CIPHERS = [name for name in CASES if name.startswith(("Det", "AES", "Hom"))]
DISGUISES = [name for name in CASES if name.startswith(("PrivateNoise", "KSame", "Marginals"))]


def marked(names):
    return [pytest.param(name, marks=[pytest.mark.pyfhel] if "pyfhel" in name else []) for name in names]


ciphers_only = pytest.mark.parametrize("factory", marked(CIPHERS), indirect=True)
protections_only = pytest.mark.parametrize("factory", marked(CIPHERS + DISGUISES), indirect=True)


def build(name, inner, options):
    return getattr(ge, name)(inner(), **options)


@pytest.fixture(params=marked(CASES))
def factory(request):
    name, *variant = request.param.split("/")
    inner, options = CASES[request.param]
    if name == "HomomorphicEncrypt":
        options = {"he_key": ge.HEKey.generate(variant[0], backend=variant[1])}
    return functools.partial(build, name, inner, options)


def readable(env, observation, info):
    """The observation with any cipher taken off, so that randomised ones compare."""
    return env.decrypt(observation, info.get("iv")) if isinstance(env, CipherWrapper) else observation


def first(env, seed=3):
    return readable(env, *env.reset(seed=seed))


def assert_same(env, ours, theirs):
    """Two readable observations of one state are equal, unless each has noise of its own."""
    if isinstance(env, ge.PrivateNoise | ge.Marginals):
        assert ours in env.observation_space
        assert not np.array_equal(ours, theirs)
    else:
        np.testing.assert_array_equal(ours, theirs)


def test_all_public_wrappers_are_covered():
    public = {n for n in ge.__all__ if isinstance(c := getattr(ge, n), type) and issubclass(c, gym.Wrapper)}
    assert public == {name.split("/")[0] for name in CASES}


def test_passes_both_checkers(factory):
    env = factory()
    assert isinstance(env, gym.ObservationWrapper)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*different from the unwrapped")
        check_env(env, skip_render_check=True)
    env_checker.check_env(env, warn=False)


def test_observations_fit_the_space_and_are_new(factory):
    env = factory()
    assert env.env.observation_space == factory.args[1]().observation_space
    seen = [env.reset(seed=0)[0], env.step(0)[0], env.step(0)[0]]
    for observation in seen:
        assert observation in env.observation_space
        assert (observation.shape, observation.dtype) == (
            env.observation_space.shape,
            env.observation_space.dtype,
        )
        assert observation.flags.writeable
    assert not np.shares_memory(seen[1], seen[2])
    assert not np.shares_memory(seen[2], getattr(env.unwrapped, "last", 0))


def test_rebuilds_from_the_spec_as_json(factory):
    env = factory()
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert type(rebuilt) is type(env)
    assert rebuilt.observation_space == env.observation_space
    assert_same(env, first(rebuilt), first(env))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_survives_copying_mid_episode(factory, clone):
    env = factory()
    env.reset(seed=1)
    env.step(1)
    twin = clone(env)
    (ours, *_, our_info), (theirs, *_, their_info) = env.step(0), twin.step(0)
    assert_same(env, readable(env, ours, our_info), readable(env, theirs, their_info))


@pytest.mark.parametrize("kind", ["sync", "fork", "spawn", "subproc"])
def test_works_in_vector_envs(factory, kind):
    if kind in ("fork", "subproc") and "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("This system cannot fork.")
    env = factory()
    if kind == "subproc":
        envs = SubprocVecEnv([factory] * 2, "fork")
        envs.seed(3)
        batch, info = envs.reset(), envs.reset_infos[0]
    else:
        envs = SyncVectorEnv([factory] * 2) if kind == "sync" else AsyncVectorEnv([lambda: env], context=kind)
        batch, infos = envs.reset(seed=3)
        info = {name: values[0] for name, values in infos.items()}
    assert_same(env, readable(env, batch[0], info), first(env))
    if isinstance(env, CipherWrapper):
        np.testing.assert_array_equal(ge.decrypt(envs, batch[0], info.get("iv")), first(env))
    envs.close()


def test_refuses_a_dict_or_a_vector_env_and_names_the_fix(factory):
    name, inner, options = factory.args
    if name != "Flatten":
        env = noise(space=gym.spaces.Dict(a=gym.spaces.Discrete(2)))
        with pytest.raises(ValueError, match=r"a Dict.*(Flatten|Discretize)"):
            getattr(ge, name)(env, **options)
    with pytest.raises(TypeError, match=r"gym_encrypt\.vector"):
        getattr(ge, name)(SyncVectorEnv([inner]), **options)


@ciphers_only
def test_decrypts_what_it_was_given_also_through_to_float(factory):
    cipher = factory()
    for env in (
        cipher,
        ge.ToFloat(cipher),
        gym.wrappers.RecordEpisodeStatistics(ge.ToFloat(cipher, bits=True)),
    ):
        observation, info = env.reset()
        plain = ge.decrypt(env, observation, info.get("iv"))
        assert plain.dtype == env.unwrapped.last.dtype
        np.testing.assert_array_equal(plain, env.unwrapped.last)
    assert cipher.observation_space.dtype == np.uint8
    assert len(cipher.observation_space.shape) == 1 or factory.args[2]["keep_shape"]


@protections_only
def test_info_holds_bookkeeping_and_chosen_names_only(factory):
    name, inner, options = factory.args
    for keep, expected in ((), {"episode"}), ("lives", {"episode", "lives"}):
        env = getattr(ge, name)(gym.wrappers.RecordEpisodeStatistics(inner()), keep_info=keep, **options)
        assert set(env.reset()[1]) - {"iv"} == expected - {"episode"}
        assert set([env.step(0) for _ in range(5)][-1][4]) - {"iv"} == expected


@ciphers_only
def test_final_observations_are_ciphertext(factory):
    envs, env = SyncVectorEnv([factory], autoreset_mode=AutoresetMode.SAME_STEP), factory()
    envs.reset(seed=0)
    env.reset(seed=0)
    info = [(envs.step([0]), env.step(0)) for _ in range(5)][-1][0][4]
    iv = info["final_info"].get("iv", [None])[0]
    assert info["final_obs"][0].tobytes() != env.unwrapped.last.tobytes()
    np.testing.assert_array_equal(env.decrypt(info["final_obs"][0], iv), env.unwrapped.last)


@protections_only
def test_the_spec_tells_whether_it_is_randomised(factory):
    env = factory()
    differs = not np.array_equal(env.reset(seed=0)[0], env.reset(seed=0)[0])
    assert differs == factory.args[0].startswith(("AESCBC", "Hom", "PrivateNoise", "Marginals"))
    assert env.spec.nondeterministic == ge.Flatten(env).spec.nondeterministic == differs
    assert not env.env.spec.nondeterministic


def secrets_of(key):
    raw = key.secret_bytes() if isinstance(key, ge.Key) else key._material.secret[100:132]
    return [raw, raw.hex().encode(), repr(raw)[2:-1].encode(), str(list(raw))[1:-1].encode()]


@ciphers_only
def test_minari_round_trip_is_exact_and_stores_no_key(factory, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = factory()
    collector = ge.DataCollector(env, record_infos=True)
    collector.reset(seed=0)
    plain = [env.unwrapped.last] + [(collector.step(0), env.unwrapped.last)[1] for _ in range(5)]
    with warnings.catch_warnings(action="ignore"):
        collector.create_dataset("noise-v0")
    dataset = minari.load_dataset("noise-v0")
    restored, episode = dataset.recover_environment(), dataset[0]
    np.testing.assert_array_equal(
        restored.decrypt(episode.observations, (episode.infos or {}).get("iv")), plain
    )

    key = env.transform.key
    shown = f"{env!r} {env.spec} {env.spec.to_json()} {key!r} {key}".encode()
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert key.fingerprint.encode() in shown and key.fingerprint.encode() in stored
    assert not any(secret in shown + stored for secret in secrets_of(key))
