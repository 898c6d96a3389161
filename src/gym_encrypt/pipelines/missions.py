"""A MiniGrid mission as a few bytes: one for each word."""

import functools
import hashlib

DIGEST_BYTES = 4

# The words of MiniGrid and BabyAI. Trained agents depend on this order, so it never changes.
_VOCABULARY = """
    red green blue purple yellow grey key ball box door object goal lava left right front behind
    go get fetch pick put open unlock use find reach avoid traverse then after and , a the to up at of on in
    from near next you your must matching square room rooms hallway end opening
"""
# A stride coprime to 255 gives each word its own byte, and keeps words of one kind far apart.
_BYTES = {word: 1 + index * 158 % 255 for index, word in enumerate(_VOCABULARY.split())}


def _digest(text: str, size: int) -> bytes:
    """Bytes that stand for ``text``. None is 0, which stands for an empty place."""
    return hashlib.shake_128(text.encode()).digest(size).replace(b"\0", b"\1")


@functools.lru_cache(maxsize=1024)
def encode_mission(mission: str, size: int) -> bytes:
    """``size`` bytes: zeros, the mission's words, and then a digest if the words do not tell all of it.

    The words end in a fixed place, as most missions name their object last.
    """
    places = size - DIGEST_BYTES
    words = mission.replace(",", " ,").split(" ")
    spelled = bytes(_BYTES.get(word) or _digest(word, 1)[0] for word in words[-places:])
    digest = bytes(DIGEST_BYTES)
    if len(words) > places or not _BYTES.keys() >= set(words):
        digest = _digest(mission, DIGEST_BYTES)
    return spelled.rjust(places, b"\0") + digest
