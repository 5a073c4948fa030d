"""The topics job (Diao et al. 2012). Start at `pipeline.py`."""
