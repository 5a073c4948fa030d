"""A series of counts together with what the detector found in it."""

from typing import NamedTuple

import numpy as np


class Signal(NamedTuple):
    """One signal of a grid's series, as the `series` table holds it. Arrays are `[series, intervals]`."""

    name: str
    observed: np.ndarray
    capped: np.ndarray  # the detector's input: `observed` after the per-account cap
    expected: np.ndarray  # of `capped`
    score: np.ndarray
    is_bursty: np.ndarray

    @classmethod
    def from_observed(cls, name: str, observed: np.ndarray) -> Signal:
        """A signal for display only, with no baseline or score."""
        zeros = np.zeros(observed.shape)
        return cls(name, observed, observed, zeros * np.nan, zeros, zeros > 0)


def estimate_uncapping_factor(signal: Signal) -> np.ndarray | float:
    """The median of `observed / capped` outside bursts, which converts `expected` to the unit of `observed`."""
    if signal.capped is signal.observed:
        return 1.0
    is_baseline = (signal.capped > 0) & ~signal.is_bursty
    ratios = np.sort(
        np.divide(signal.observed, signal.capped, np.full(is_baseline.shape, np.inf), where=is_baseline)
    )
    median = np.take_along_axis(
        ratios, np.maximum(is_baseline.sum(axis=1, keepdims=True) - 1, 0) // 2, axis=1
    )
    return np.where(is_baseline.sum(axis=1, keepdims=True) >= 3, median, 1.0)
