"""Seeded damage to files and to JSON values. FUZZ_SCALE multiplies the cases of each fuzzer and property."""

import os
from contextlib import contextmanager
from random import Random

from hypothesis import settings

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))

_VALUES = [
    *(None, True, 0, -1, 1.5, 2**63, 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "x", "\0", "\ud800", "é\n\r", "../..", "\x1b[2J", "1e9", "[", "['a' 'b']", "end", "reply"),
    *("diff --git \n", 'diff --git "a/\\x" "b/\\x"\n--- "\\"\n+++ \n@@ -1 +1 @@\n'),
    *([], [None], [[]], ["x"], [{}], {}, {"type": "end"}, {"x": {"x": None}}),
]
_BYTES = [*(bytes([byte]) for byte in b'\0\n\r"\\,;:[]{}-e9\xff\xc3'), b"\xff\xfe", b"9" * 5000, b"[" * 5000]


def seeded(examples, usually=None):
    """The settings of a property test. A slow one tries only `usually` of its examples, unless at full size."""
    examples = usually if usually and not os.environ.get("CONFUCIUS_ALL_TASKS") else examples
    return settings(derandomize=True, deadline=None, max_examples=examples * SCALE)


def cases(count):
    """A source of chance for each case. Its `number` is its seed."""
    for number in range(count * SCALE):
        chance = Random(number)
        chance.number = number
        yield chance


@contextmanager
def naming(chance, data):
    try:
        yield
    except BaseException as error:
        error.add_note(f"Case {chance.number}: {data[:3000]!r}")
        raise


def damaged(value, chance):
    """`value` with one part, at any depth, replaced, repeated or left out."""
    if not value or not isinstance(value, dict | list) or chance.random() < 0.05:
        return chance.choice(_VALUES)
    copy = value.copy()
    key, other = chance.choices(list(copy) if isinstance(copy, dict) else range(len(copy)), k=2)
    match chance.randrange(8):
        case 0:
            del copy[key]
        case 1:
            copy[key] = value[other]
        case _:
            copy[key] = damaged(value[key], chance)
    return copy


def mangled(data, chance):
    """`data` with a few stretches replaced, repeated or left out."""
    for _ in range(chance.choice([1, 1, 2, 5])):
        start, elsewhere = chance.choices(range(len(data) + 1), k=2)
        filling = chance.choice([b"", chance.choice(_BYTES), chance.randbytes(1), data[elsewhere:][:40]])
        data = data[:start] + filling + data[start + chance.choice([0, 1, len(filling), 20, 1000]) :]
    return data
