"""The short, seeded form of the fuzzing that `make soak` does."""

import random

from tests.fuzz.targets import feed, seeds

HEADS = bytes(
    [0, 1, 0x18, 0x1B, 0x20, 0x3B, 0x40, 0x5B, 0x5F, 0x60, 0x7B, 0x80, 0x9B, 0x9F, 0xA0, 0xBB, 0xC2, 0xD8, 0xF6]
)


def test_only_our_own_errors_come_out_of_the_decoders():
    chance, corpus = random.Random(7), seeds()
    for _ in range(30_000):
        data = bytearray(chance.choice(corpus[:12] if chance.random() < 0.5 else corpus))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data) + 1)
            patch = chance.choice([b"", chance.randbytes(1), bytes([chance.choice(HEADS)])])
            data[at : at + chance.randint(0, 1)] = patch
        try:
            feed(bytes(data))
        except Exception as error:
            raise AssertionError(f"the input {data.hex()} raised {error!r}") from error
