"""Hashing of integer rows, and dictionary encoding of integer keys."""

import numpy as np

from burstspark.utils.jit import compile_kernel


def compute_row_hashes(*columns: np.ndarray) -> np.ndarray:
    """A non-negative 63-bit hash of each row of integer columns (SplitMix64's finaliser)."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        _update_hashes(keys, np.require(column, np.int64, ["C", "W"]))
    return (keys >> np.uint64(1)).view(np.int64)


@compile_kernel
def _update_hashes(keys: np.ndarray, values: np.ndarray) -> None:
    for row in range(len(keys)):
        key = keys[row] + np.uint64(values[row]) + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys[row] = key ^ (key >> np.uint64(31))


def encode_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's index among the distinct keys, and the row of each distinct key's first occurrence."""
    return _encode_keys_kernel(np.require(keys, np.int64, ["C", "W"]))


def mark_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Mark the first occurrence of each key."""
    is_first = np.zeros(len(keys), bool)
    is_first[encode_keys(keys)[1]] = True
    return is_first


@compile_kernel
def _encode_keys_kernel(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bits = np.uint64(np.log2(len(keys) + 1) + 2)
    slots = np.zeros(1 << bits, np.uint32)  # a slot holds a code plus 1
    codes, rows, distinct = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32), np.empty_like(keys)
    distinct_count = 0
    for row, key in enumerate(keys):
        slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> (np.uint64(64) - bits)
        while slots[slot] and distinct[slots[slot] - np.uint32(1)] != key:
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
        if not slots[slot]:
            rows[distinct_count], distinct[distinct_count] = row, key
            slots[slot] = distinct_count = distinct_count + 1
        codes[row] = slots[slot] - 1
    return codes, rows[:distinct_count]
