"""Tokenization, normalization and stop words."""
