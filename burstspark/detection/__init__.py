"""The burst detector for topic, word and tag series."""
