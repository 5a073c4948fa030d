"""The commands, each shared by the command line, spark-submit and the Python API."""
