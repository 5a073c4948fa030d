"""The tags job (Yao et al. 2010). Start at `pipeline.py`."""
