"""Generated series, and detectors for them."""

import numpy as np

from burstspark.detection.detector import Detector
from burstspark.settings import TopicSettings, resolve_settings
from burstspark.utils.timeline import compute_seasonal_phases


def build_step_series(*segments):
    """Concatenate (level, length) `segments`: `(5, 3), (100, 2)` is three intervals at 5, then two at 100."""
    return np.concatenate([np.full(length, float(level)) for level, length in segments])


def draw_noisy_counts(mean, seed=0, dispersion=0.03):
    rng = np.random.default_rng(seed)
    return rng.poisson(mean * rng.gamma(1 / dispersion, dispersion, np.shape(mean))).astype(float)


def build_daily_detector(day_count, **settings):
    phases = compute_seasonal_phases("day", np.zeros(day_count, int), np.arange(day_count) % 7)
    return Detector.from_settings(resolve_settings(TopicSettings, settings), phases)
