"""Detect bursty topics and tags in a stream of posts or bookmarks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from burstspark.errors import InputError

if TYPE_CHECKING:
    from burstspark.api import find_tags, find_topics
    from burstspark.detection.detector import detect_bursts
    from burstspark.result import Result, load

__all__ = ["InputError", "Result", "detect_bursts", "find_tags", "find_topics", "load"]

# Imported on first use: `--help` must not incur the import time of Spark and numba.
_EXPORT_MODULES = {
    "find_tags": "api",
    "find_topics": "api",
    "detect_bursts": "detection.detector",
    "Result": "result",
    "load": "result",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'burstspark' has no attribute {name!r}")
    return getattr(import_module(f"burstspark.{_EXPORT_MODULES[name]}"), name)
