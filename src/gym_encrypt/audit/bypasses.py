"""Ways round the cipher: ``info``, final observations and the spec."""

import base64
import re
from typing import Any

import numpy as np

from gym_encrypt.audit.findings import ALPHA, Measure
from gym_encrypt.audit.probe import Probe, unit_matrix
from gym_encrypt.audit.rollout import FINAL_NAMES, Rollout
from gym_encrypt.audit.statistics import share
from gym_encrypt.audit.values import entries
from gym_encrypt.keys import REFERENCE, Key, SecretKey
from gym_encrypt.transforms import Array, Cipher
from gym_encrypt.wrappers.undo import chain_of, layers_of

_SECRET_NAME = re.compile(r"(^|_|\.)(key|secret|password|passphrase)$", re.IGNORECASE)
_ABSENT = np.zeros(1)
# These tell no more than the rewards, the episode ends and their timing.
_BOOKKEEPING = {"episode.r", "episode.l", "episode.t", "TimeLimit.truncated"}


def _varies(infos: list[dict[str, Array]], name: str) -> bool:
    return len({info[name].tobytes() for info in infos if name in info}) > 1


def info_measure(rollout: Rollout, probe: Probe) -> Measure:
    """An entry leaks if it follows the env: it varies in play, but not while one state is repeated."""
    infos = rollout.real.infos
    infos_of_one_state = rollout.control.infos + rollout.repeated_infos
    p_values = {}
    for name in sorted({name for info in infos for name in info}):
        # A vector env moves a last step's entries under "final_info".
        own_name = name.removeprefix("final_info.")
        is_final_observation = own_name.partition(".")[0] in FINAL_NAMES
        if own_name in _BOOKKEEPING or is_final_observation or not _varies(infos, name):
            continue
        if _varies(infos_of_one_state, own_name):
            # It is random or it counts, as an IV does; but it may carry state as well.
            guesses = probe.guess(unit_matrix([info.get(name, _ABSENT) for info in infos]))
            p_values[name] = probe.p_value(guesses)
        else:
            p_values[name] = 0.0
    corrected = {name: min(1.0, p_value * len(p_values)) for name, p_value in p_values.items()}
    telling = [name for name, p_value in corrected.items() if p_value < ALPHA]
    hits = np.array([any(name in info for name in telling) for info in infos])
    value, interval = share(hits, np.array(rollout.episodes))
    detail = f"These follow the state: {', '.join(telling)}." if telling else "No entry follows the state."
    return Measure(
        "State in info", value, interval, None, min(corrected.values(), default=1.0), detail, "info"
    )


def final_measure(rollout: Rollout) -> Measure:
    """Whether an episode's last observation crosses as the cipher got it."""
    name = "Final observations"
    found = np.array(rollout.finals_in_the_clear)
    if not found.size:
        return Measure.not_examined(name, "final_observations", "No episode ended. Pass more steps.")
    value, interval = share(found, np.arange(found.size))
    detail = f"{found.sum()} of {found.size} are in the clear."
    return Measure(name, value, interval, None, float(not found.any()), detail, "final_observations")


def _looks_secret(name: str, value: Any) -> bool:
    if isinstance(value, SecretKey) or (isinstance(value, bytes | bytearray) and len(value) in (16, 24, 32)):
        return True
    if isinstance(value, str):
        return bool(_SECRET_NAME.search(name)) and len(value) >= 8 and not value.startswith(REFERENCE)
    return bool(_SECRET_NAME.search(name)) and isinstance(value, bytes | list | tuple | np.ndarray)


def spec_measure(env: Any) -> Measure:
    """Whether the spec, which loggers and Minari store, holds a key. The detail never quotes it."""
    specs = [layer.spec for layer in layers_of(env) if layer.spec is not None]
    arguments = [each.kwargs for spec in specs for each in (spec, *spec.additional_wrappers)]
    found = {name for each in arguments for name, value in entries(each) if _looks_secret(name, value)}
    text = f"{env!r} {specs!r}"
    for cipher in chain_of(env):
        if isinstance(cipher, Cipher) and isinstance(cipher.key, Key):
            raw = cipher.key.secret_bytes()
            forms = raw.hex(), raw.hex().upper(), base64.b64encode(raw).decode(), repr(raw), str(list(raw))
            if any(form in text for form in forms):
                found.add("the cipher's own key")
    detail = f"The spec holds: {', '.join(sorted(found))}." if found else "No key material in the spec."
    value = float(bool(found))
    return Measure("Key in the spec", value, (value, value), None, 1 - value, detail, "spec")
