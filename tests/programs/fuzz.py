"""Seeded damage to a file's bytes."""

PIECES = b"\" ' - * [ ] , = # \\ \0 \xff 0 99999999999 -1 [[launch]] true".split(b" ")


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = (rng.randrange(len(content) + 1) for _ in range(2))
        content[at : at + rng.choice([0, 1, 1, 8])] = rng.choice(
            [b"", b" ", b"\n", rng.choice(PIECES), rng.randbytes(1), content[other : other + 30]]
        )
    return bytes(content[: rng.randrange(len(content) + 1)] if rng.random() < 0.1 else content)
