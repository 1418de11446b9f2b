"""Seeds that depend on their purpose alone, never on a global generator or on the order of events."""

from hashlib import blake2b


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1
