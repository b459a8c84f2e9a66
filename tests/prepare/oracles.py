"""The documented encoding, in plain Python."""

import math
from collections import Counter


def vocabulary(values, min_count=1, max_size=None):
    counts = Counter(value for value in values if value is not None)
    kept = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0].encode()))
    return [pair for pair in kept if pair[1] >= min_count][: max_size and max_size - 2]


def encoder(kept):
    ids = {value: id_ for id_, (value, _) in enumerate(kept, 2)}
    return lambda value: 0 if value is None else ids.get(value, 1)


def bucket(number):
    if number is None:
        return None
    return str(math.floor(math.log(number) ** 2 if number > 2 else max(number, -1000)))


def fnv1a(text):
    mixed = 0xCBF29CE484222325
    for byte in text.encode():
        mixed = (mixed ^ byte) * 0x100000001B3 % 2**64
    return mixed


def hashed(value, size):
    return 0 if value is None else 2 + fnv1a(value) % (size - 2)
