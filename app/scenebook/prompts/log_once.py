"""Warnings about a scene that would otherwise be logged on every render."""

import logging
from functools import lru_cache


@lru_cache(maxsize=4096)
def log_once(warning: str) -> None:
    """Log a warning, unless the same text is among the last 4,096 distinct ones."""
    logging.getLogger("scenebook").warning("%s", warning)
