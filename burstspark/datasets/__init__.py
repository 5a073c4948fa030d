"""Seeded, generated corpora with planted events."""
