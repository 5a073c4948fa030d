"""The sampler's schedule and defaults: topic count, shard count, chain length and sampled sweeps."""

from burstspark.settings import TopicSettings

MIN_TOKENS_PER_SHARD = 4_000_000  # below this, a synchronization costs about as much as a sweep
MAX_SWEEPS = 500
UPDATE_SWEEPS = 20  # few, because the stored topics have already converged
CONVERGENCE_CHECK_SWEEPS = 10
MAX_DEFAULT_TOPICS = 128  # sweep time is linear in topics, and words and pairs detect the small events
# Relative gain in log joint over `CONVERGENCE_CHECK_SWEEPS`. Further sweeps only refine the topics: bursts are
# scored by their posts' words, and twice as many sweeps find the same bursts.
CONVERGENCE_TOLERANCE = 0.005


def choose_topic_count(post_count: int) -> int:
    """Scale with sqrt(`post_count`): topics grow in both number and size with the corpus."""
    return max(1, min(MAX_DEFAULT_TOPICS, round(post_count**0.5 / 3)))


def choose_shard_count(token_count: int, core_count: int) -> int:
    return max(1, min(core_count, token_count // MIN_TOKENS_PER_SHARD))


def get_sweeps_per_round(shard_count: int) -> int:
    """Multiple shards synchronize after every sweep, since less often lowers quality. One shard does not need to."""
    return 1 if shard_count > 1 else CONVERGENCE_CHECK_SWEEPS


def plan_sweep_count(settings: TopicSettings, trace: list[tuple[int, float]]) -> int | None:
    """Return the total sweep count, which includes the sampling phase, or None while it is not yet known."""
    if settings.sweeps:
        return settings.sweeps
    log_joint = dict(trace)
    for sweep in range(
        2 * CONVERGENCE_CHECK_SWEEPS, trace[-1][0] + 1 if trace else 0, CONVERGENCE_CHECK_SWEEPS
    ):
        sweep_count = round(sweep / (1 - settings.sample_share))
        gain = log_joint[sweep] - log_joint[sweep - CONVERGENCE_CHECK_SWEEPS]
        if gain <= CONVERGENCE_TOLERANCE * abs(log_joint[sweep]) or sweep_count >= MAX_SWEEPS:
            return max(sweep_count, sweep + 1)
    return None


def select_sample_sweeps(settings: TopicSettings, sweep_count: int | None) -> range:
    """Return the sweeps to keep as samples. The paper keeps 40, 5 sweeps apart, from the last 200 of 500."""
    if sweep_count is None:
        return range(0)
    phase_length = max(1, round(sweep_count * settings.sample_share))
    return range(sweep_count, sweep_count - phase_length, -settings.sample_gap)[::-1]
