"""Scoring results against labels and judgments."""
