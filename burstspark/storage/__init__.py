"""Stored results: the manifest, the schemas, reading, writing and migration."""
