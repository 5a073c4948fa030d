"""Viterbi decoding of a two-state model. Diao's, Yao's and the default model differ only in their costs."""

import numpy as np

from burstspark.utils.jit import compile_kernel


@compile_kernel
def run_viterbi(costs: np.ndarray, transitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the states of the minimum-cost path that starts in state 0, and the forward costs.

    `costs[t, j]` is the cost of interval `t` in state `j`, and `transitions[i, j]` that of going from state
    `i` to `j`. `forward[t, j]` is the minimum cost up to and including interval `t` in state `j`. A tie goes
    to state 0.
    """
    interval_count = len(costs)
    forward, states = np.empty((interval_count, 2)), np.zeros(interval_count, np.uint8)
    normal, bursty = 0.0, np.inf
    for t in range(interval_count):
        for j in range(2):
            forward[t, j] = costs[t, j] + min(normal + transitions[0, j], bursty + transitions[1, j])
        normal, bursty = forward[t, 0], forward[t, 1]
    next_from_normal = next_from_bursty = 0.0
    for t in range(interval_count - 1, -1, -1):
        states[t] = forward[t, 1] + next_from_bursty < forward[t, 0] + next_from_normal
        next_from_normal, next_from_bursty = transitions[0, states[t]], transitions[1, states[t]]
    return states, forward


@compile_kernel
def compute_burst_confidence(
    costs: np.ndarray, transitions: np.ndarray, states: np.ndarray, forward: np.ndarray
) -> np.ndarray:
    """Yao et al., equation 4: `(c0 - c1) / (c0 + c1)` if `c0 > c1`, else 0.

    `c_j` is the forward cost through state `j` into the next interval's chosen state, and for the last
    interval the forward cost itself.
    """
    confidence = np.zeros(len(states))
    for t in range(len(states)):
        c0, c1 = forward[t, 0], forward[t, 1]
        if t + 1 < len(states):
            next_state = states[t + 1]
            c0 += transitions[0, next_state] + costs[t + 1, next_state]
            c1 += transitions[1, next_state] + costs[t + 1, next_state]
        if c0 > c1:
            confidence[t] = (c0 - c1) / (c0 + c1)
    return confidence
