import gc
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from toys import noise, random_policy

import gym_encrypt as ge
from gym_encrypt import he

KINDS = pytest.mark.parametrize("kind", [ge.Key, ge.HEKey])


@KINDS
def test_files_are_private_and_never_replaced(kind, tmp_path):
    key, path = kind.generate(), tmp_path / "a.key"
    key.save(path)
    # Windows has no such modes.
    assert path.stat().st_mode & 0o777 == 0o600 or sys.platform == "win32"
    for other in kind.generate(), random_policy((2, 2)):
        with pytest.raises(FileExistsError, match="another path"):
            other.save(path)
    assert kind.load(path) == key != kind.generate()
    assert list(tmp_path.iterdir()) == [path]


@KINDS
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:60], "truncated"),
        (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "checksum"),
        (lambda data: data[:6] + b"\x09" + data[7:], "version 9"),
    ],
)
def test_damaged_files(kind, damage, message, tmp_path):
    kind.generate().save(tmp_path / "good")
    (tmp_path / "bad").write_bytes(damage((tmp_path / "good").read_bytes()))
    with pytest.raises(ge.FormatError, match=message):
        kind.load(tmp_path / "bad")


def test_files_of_the_wrong_kind(tmp_path):
    ge.Key.generate().save(tmp_path / "aes")
    ge.HEKey.generate().public().save(tmp_path / "public")
    for kind, name in (
        (ge.HEKey, "aes"),
        (ge.HEKey, "public"),
        (ge.Key, "public"),
        (he.PolynomialPolicy, "aes"),
    ):
        with pytest.raises(ge.FormatError, match="is of kind"):
            kind.load(tmp_path / name)


@pytest.mark.parametrize("wrong", [None, b"sixteen byte key", "sixteen byte key"])
def test_a_key_is_required_and_never_echoed(wrong):
    for build in lambda: ge.AESECB(noise(), wrong), lambda: ge.make("CartPole-v1", cipher="cbc", key=wrong):
        with pytest.raises(TypeError, match=r"Key\.generate") as caught:
            build()
        assert "sixteen" not in str(caught.value)


def test_key_lengths():
    assert [ge.Key.generate(bits).bits for bits in (128, 192, 256)] == [128, 192, 256]
    for build in lambda: ge.Key.generate(512), lambda: ge.Key(b"short"):
        with pytest.raises(ValueError, match="AES"):
            build()


def test_a_spec_rebuilds_only_while_the_process_holds_the_key():
    env = ge.AESECB(noise(), ge.Key.generate())
    spec, pickled, expected = env.spec, pickle.dumps(env), env.reset(seed=0)[0]
    del env
    gc.collect()
    with pytest.raises(ge.WrongKeyError, match="does not hold"):
        gym.make(spec)
    holder = pickle.loads(pickled)
    np.testing.assert_array_equal(gym.make(spec).reset(seed=0)[0], expected)
    assert holder.fingerprint in spec.to_json()


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_importing_loads_nothing_heavy():
    heavy = "torch seal Pyfhel minigrid sklearn mpyc websockets matplotlib cv2 gym_encrypt.fleet"
    result = python(f"import sys, gym_encrypt; print(set({heavy!r}.split()) & set(sys.modules))")
    assert result.stdout.strip() == "set()"


@pytest.mark.parametrize(
    ("module", "code", "extra"),
    [
        ("seal", "ge.HEKey.generate(backend='seal')", "he"),
        ("Pyfhel", "ge.HEKey.generate(backend='pyfhel')", "pyfhel"),
        ("websockets", "import gym_encrypt.remote", "he"),
        ("torch", "ge.he.distill(abs, ge.make_raw('CartPole-v1'))", "distill"),
        ("sklearn", "import gym_encrypt.audit", "audit"),
    ],
)
def test_a_missing_extra_is_named(module, code, extra):
    result = python(f"import sys, gym_encrypt as ge; sys.modules[{module!r}] = None; {code}")
    assert f'pip install "gym-encrypt[{extra}]"' in result.stderr


@pytest.mark.parametrize("broken", ["raise ImportError('libGL.so.1: cannot open shared object file')", ""])
def test_a_broken_opencv_stops_only_the_wrappers_of_pictures(broken, tmp_path):
    (tmp_path / "cv2.py").write_text(broken)
    result = python(f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import gym_encrypt as ge, gym_encrypt.cli
print(ge.make("MiniGrid-Empty-5x5-v0", cipher="cbc", key=ge.Key.generate()).reset()[0].shape)
ge.Grayscale(ge.FullFrame(ge.make_raw("MiniGrid-Empty-5x5-v0"))).reset()
""")
    assert "(32,)" in result.stdout
    assert "pip install --force-reinstall --no-deps opencv-python-headless" in result.stderr


@pytest.mark.parametrize("as_path", [str, Path])
@pytest.mark.parametrize("cipher", ["cbc", "he"])
def test_a_key_can_be_the_path_of_its_file(cipher, as_path, tmp_path):
    kind = ge.HEKey if cipher == "he" else ge.Key
    name = "HomomorphicEncrypt" if cipher == "he" else "AESCBC"
    path = as_path(tmp_path / "plant.key")
    kind.generate().save(path)
    spec = getattr(ge, name)(noise(), path).spec.to_json()
    assert "plant.key" not in spec
    gc.collect()
    fingerprints = {
        gym.make(EnvSpec.from_json(spec)).fingerprint,
        getattr(ge.vector, name)(gym.make_vec("CartPole-v1", 2), path).fingerprint,
        ge.make(noise(), cipher=cipher, key=path).get_wrapper_attr("fingerprint"),
        *ge.make_vec("CartPole-v1", 4, cipher=cipher, key=path).get_attr("fingerprint"),
    }
    assert fingerprints == {kind.load(path).fingerprint}


@pytest.mark.parametrize("secret", ["ab" * 32, "ab" * 500, "abab\0abab", Path("ab" * 32)])
def test_a_secret_in_place_of_a_path_is_not_shown(secret):
    with pytest.raises(TypeError, match="names no file") as caught:
        ge.AESECB(noise(), secret)
    assert "abab" not in "".join(traceback.format_exception(caught.value))
