"""Short names for states and contents."""

from hashlib import blake2b


def digest(*parts: str) -> str:
    """Runs store these, so the same text must always give the same digest."""
    return blake2b("\0".join(parts).encode(errors="replace"), digest_size=8).hexdigest()
