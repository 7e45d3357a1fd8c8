"""The standalone two-stage classifier that `python -m trainer fit` trains."""
