import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toys import noise, random_policy

import gym_encrypt as ge
from gym_encrypt import he
from gym_encrypt.acting.polynomial.settings import choose_settings

cached_key = functools.cache(ge.HEKey.generate)
SHAPES = arrays.array_shapes(min_dims=0, max_side=15)


@given(data=st.data(), shape=SHAPES, dtype=st.sampled_from(["u1", "i1", "i2", "i4", "u4", "?"]))
def test_bfv_is_exact(backend, data, shape, dtype):
    x = data.draw(arrays.arrays(dtype, shape))
    env = ge.HomomorphicEncrypt(
        noise(shape=shape, dtype=dtype, high=1), cached_key("bfv", None, 2**32, backend)
    )
    np.testing.assert_array_equal(env.decrypt(env.observation(x)), x, strict=True)


@given(data=st.data(), shape=SHAPES, dtype=st.sampled_from(["f4", "f8"]))
def test_ckks_is_close(backend, data, shape, dtype):
    x = data.draw(arrays.arrays(dtype, shape, elements={"min_value": -1024, "max_value": 1024}))
    env = ge.HomomorphicEncrypt(noise(shape=shape, dtype=dtype), cached_key(backend=backend))
    np.testing.assert_allclose(env.decrypt(env.observation(x)), x, atol=1e-7, strict=True)


@pytest.mark.parametrize("scheme", ["ckks", "bfv"])
def test_uses_as_few_ciphertexts_as_hold_the_values(backend, scheme):
    key = cached_key(scheme, backend=backend)
    sizes = [key.encrypt(np.ones(count)).size for count in (1, 2048, 2049)]
    assert sizes == [64 + 32881, 64 + 32881, 64 + 2 * 32881]
    batch = np.arange(1000).reshape(100, 10)
    assert key.encrypt_batch(batch).size == sizes[0]
    np.testing.assert_allclose(key.decrypt(key.encrypt_batch(batch)), batch, atol=1e-6)


@pytest.mark.parametrize("value", [1025, -1e30, np.nan, np.inf])
@pytest.mark.parametrize("scheme", ["ckks", "bfv"])
def test_values_out_of_range_raise(backend, scheme, value):
    with pytest.raises(ge.RangeError, match=r"Feature 1 .*larger bound"):
        cached_key(scheme, backend=backend).encrypt([0, value])


def test_bfv_refuses_fractions():
    with pytest.raises(ge.RangeError, match="whole numbers"):
        cached_key("bfv").encrypt([0.5])
    with pytest.raises(ValueError, match="CKKS"):
        ge.HomomorphicEncrypt(noise(dtype="float32"), cached_key("bfv"))


def test_wrong_keys_and_damage_are_errors(backend):
    key = cached_key(backend=backend)
    ciphertext = key.encrypt([1, 2])
    with pytest.raises(ge.WrongKeyError, match=key.fingerprint):
        ge.HEKey.generate(backend=backend).decrypt(ciphertext)
    for damaged in ciphertext[:-1], ciphertext[:10], ciphertext / 255:
        with pytest.raises(ge.FormatError):
            key.decrypt(damaged)
    for position in 4, 5, 8, 26, 64, 90, 2001, 30001:
        damaged = ciphertext.copy()
        damaged[position] ^= 4
        with pytest.raises(ge.FormatError):
            key.decrypt(damaged)


@pytest.mark.parametrize(
    ("scheme", "layers"), [("bfv", None), ("ckks", None), ("ckks", (3, 2)), ("ckks", (3, 4, 4, 2))]
)
@pytest.mark.parametrize(("maker", "reader"), [("seal", "pyfhel"), ("pyfhel", "seal")])
def test_each_binding_reads_the_other(pyfhel, maker, reader, scheme, layers, tmp_path):
    made, x = ge.HEKey.generate(scheme, layers, backend=maker), [1, -1, 0]
    made.save(tmp_path / "key")
    read = ge.HEKey.load(tmp_path / "key", reader)
    assert read == made
    for one, other in (made, read), (read, made):
        np.testing.assert_allclose(other.decrypt(one.encrypt(x)), x, atol=5e-3)
    if layers:
        policy = random_policy(layers)
        agent = he.EncryptedPolicy(policy, he.HEPublicKey.from_bytes(made.public().to_bytes(), reader))
        np.testing.assert_allclose(made.decrypt(agent(made.encrypt(x))), policy(x), atol=1e-2)


def test_every_parameter_set_has_128_bit_security():
    # The Homomorphic Encryption Standard's limits for a ternary secret.
    limits = {2048: 54, 8192: 218}
    sets = {
        choose_settings("ckks", layers, 1).parameters for layers in (None, (1, 1), (1, 1, 1), (1, 1, 1, 1))
    }
    sets.add(choose_settings("bfv", None, 1).parameters)
    assert len(sets) == 5
    assert all(sum(prime.bit_length() for prime in each.primes) <= limits[each.degree] for each in sets)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": (8, 8, 8, 8, 4)}, "two hidden"),
        ({"layers": (8, 4096, 4)}, "too wide"),
        ({"layers": (8, 0)}, "above 0"),
        ({"layers": (8, 4), "scheme": "bfv"}, "CKKS"),
        ({"bound": 1e20}, "at most"),
        ({"bound": np.nan}, "above 0"),
        ({"scheme": "bgv"}, "no scheme"),
        ({"backend": "helib"}, "no backend"),
    ],
)
def test_impossible_keys_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ge.HEKey.generate(**options)
