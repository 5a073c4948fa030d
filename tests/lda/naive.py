"""Naive reference implementations of the paper's models."""

import math
from collections import Counter, defaultdict

import numpy as np

from burstspark.lda.model import MODEL_MIXTURE_FLAGS, CorpusBlock, ModelSpec


def make_model(name, topic_count, vocabulary_size, interval_count, shared_user_count=0, alpha=0.7, beta=0.2):
    return ModelSpec(
        topic_count,
        vocabulary_size,
        interval_count,
        shared_user_count,
        alpha,
        beta,
        1.3,
        0.8,
        *MODEL_MIXTURE_FLAGS[name],
    )


def make_corpus(posts, model):
    """`posts` are (user, interval, words), sorted by user. Users below `model.shared_user_count` are shared."""
    users = [user for user, _, _ in posts]
    user_offsets = [i for i, user in enumerate(users) if i == 0 or user != users[i - 1]]
    return CorpusBlock(
        np.array([*user_offsets, len(posts)]),
        np.array(
            [model.interval_count + min(users[i], model.shared_user_count) for i in user_offsets], np.uint32
        ),
        np.array([interval for _, interval, _ in posts], np.uint32),
        np.cumsum([0, *(len(words) for _, _, words in posts)]),
        np.array([word for _, _, words in posts for word in sorted(words)], np.uint32),
    )


def compute_naive_log_joint(model, posts, labels, is_topical):
    """The generative process of Figure 2, with every distribution integrated out as a Pólya urn."""
    urns, log_joint, token = defaultdict(Counter), 0.0, 0

    def add_draw(urn, outcome, prior, outcome_count):
        nonlocal log_joint
        log_joint += math.log((urns[urn][outcome] + prior) / (urns[urn].total() + outcome_count * prior))
        urns[urn][outcome] += 1

    for index, (user, interval, words) in enumerate(posts):
        if not model.is_lda:
            topic, is_global = divmod(int(labels[index]), 2)
            if model.has_personal and model.has_global:
                add_draw("switch", is_global, model.global_prior, 2)
            add_draw(
                ("interval", interval) if is_global else ("user", user), topic, model.alpha, model.topic_count
            )
        for word in sorted(words):
            if model.is_lda:
                topic = int(labels[token]) // 2
                add_draw(("post", index), topic, model.alpha, model.topic_count)
            else:
                add_draw("word switch", int(is_topical[token]), model.background_prior, 2)
            add_draw(
                ("topic", topic) if is_topical[token] else "background",
                word,
                model.beta,
                model.vocabulary_size,
            )
            token += 1
    return log_joint
