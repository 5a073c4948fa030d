import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstspark.detection.fdr import LocalFdr, sample_null_counts
from burstspark.detection.runs import find_run_bounds
from tests.detection.series import build_daily_detector, draw_noisy_counts

EVIDENCE_LISTS = st.lists(st.floats(0, 500), max_size=120)


def generate_counts(seed, dispersion=0.03):
    return draw_noisy_counts(300 / np.arange(2, 402)[:, None] * np.ones(42), seed, dispersion)


def find_significant_series(counts, seed):
    """Return the series index of each run whose evidence reaches the evidence threshold."""
    volume = counts.sum(axis=0)

    def compute_run_evidence(counts):
        detection = build_daily_detector(42)(counts, volume)
        rows, firsts, lasts = find_run_bounds(detection.is_bursty)
        sums = [
            detection.evidence[row, a : b + 1].sum() for row, a, b in zip(rows, firsts, lasts, strict=True)
        ]
        return rows, np.array(sums)

    rows, observed = compute_run_evidence(counts)
    _, null = compute_run_evidence(sample_null_counts(counts, volume, np.arange(len(counts)) + 1000 * seed))
    return rows[observed >= LocalFdr.from_evidence(null, observed).evidence_threshold]


@pytest.mark.parametrize("dispersion", [0.001, 0.1])
def test_noise_is_rarely_significant(dispersion):
    significant = (find_significant_series(generate_counts(seed, dispersion), seed) for seed in range(40))
    assert sum(len(indices) > 0 for indices in significant) <= 3


def test_a_single_event_is_significant():
    counts = generate_counts(0)
    counts[300, 20] += 30
    assert find_significant_series(counts, 0).tolist() == [300]


def test_the_local_fdr_at_the_evidence_threshold_is_about_a_tenth():
    rng = np.random.default_rng(0)
    null, false_evidence = 4 + rng.exponential(1.5, (2, 50_000))
    true_evidence = 4 + rng.exponential(20, 50_000)
    threshold = LocalFdr.from_evidence(
        null[:5000], np.r_[false_evidence, true_evidence], null_weight=10
    ).evidence_threshold
    near_counts = [
        ((threshold <= evidence) & (evidence < threshold + 0.5)).sum()
        for evidence in (false_evidence, true_evidence)
    ]
    assert near_counts[0] / sum(near_counts) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize(("true_count", "expected_fdr"), [(1, 0.105), (20_000, 1 / 3)])
def test_only_a_long_list_of_sparse_series_accepts_a_higher_fdr(true_count, expected_fdr):
    rng = np.random.default_rng(0)
    null, false_evidence = 4 + rng.exponential(1.5, (2, 50_000))
    fdr = LocalFdr.from_evidence(null, np.r_[false_evidence, 4 + rng.exponential(20, true_count), 100])
    assert expected_fdr < fdr.estimate(fdr.sparse_evidence_threshold)
    assert fdr.estimate(fdr.sparse_evidence_threshold + 1e-5) <= expected_fdr + 0.01


@pytest.mark.parametrize("null", [[], [5.0], [4.0, 5.0, 6.5, 8.0]])
def test_few_null_runs_still_separate_weak_from_strong_evidence(null):
    assert LocalFdr.from_evidence(null, [7]).estimate(7) > 0.5
    assert LocalFdr.from_evidence(null, [80]).estimate(80) < 1e-6


@given(EVIDENCE_LISTS, EVIDENCE_LISTS, st.floats(1, 50))
def test_the_local_fdr_decreases_with_evidence_and_crosses_a_tenth_at_the_threshold(null, observed, weight):
    fdr = LocalFdr.from_evidence(null, observed, weight)
    values = fdr.estimate(np.sort(np.r_[observed, np.linspace(0, 600, 50)]))
    assert (np.diff(values) <= 0).all() and values[0] <= 1 and values[-1] >= 0
    assert fdr.estimate(fdr.evidence_threshold + 1e-5) <= 0.1
    assert fdr.evidence_threshold == 0 or fdr.estimate(fdr.evidence_threshold) > 0.1


def test_null_samples_keep_totals_and_gaps_and_do_not_depend_on_batching():
    counts, seeds = generate_counts(0), np.arange(400) - 2**62
    counts[:, 10] = 0
    volume = counts.sum(axis=0)
    null_counts = sample_null_counts(counts, volume, seeds)
    assert (null_counts.sum(axis=1) == counts.sum(axis=1)).all() and not null_counts[:, 10].any()
    assert (sample_null_counts(counts[::-3], volume, seeds[::-3]) == null_counts[::-3]).all()


@pytest.mark.parametrize("dispersion", [0.001, 0.2])
def test_null_samples_keep_the_dispersion(dispersion):
    counts = draw_noisy_counts(np.full((1, 2000), 100), dispersion=dispersion)
    assert sample_null_counts(counts, np.ones(2000), np.array([1])).var() == pytest.approx(
        counts.var(), rel=0.2
    )
