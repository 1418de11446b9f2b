"""How models are loaded from the Hugging Face Hub."""

from functools import cache
from pathlib import Path
from typing import Any

TIMEOUT = 10  # seconds


@cache
def load_options(name: str) -> dict[str, Any]:
    """For `from_pretrained`. With no network, it would retry for minutes before it turned to its cache."""
    return {"trust_remote_code": False, "local_files_only": Path(name).is_dir() or _is_cached_and_out_of_reach(name)}


def _is_cached_and_out_of_reach(name: str) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(name, "config.json"), str):
        return False
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=TIMEOUT)
    except Exception:  # whatever the cause, the cache is all there is
        return True
    return False
