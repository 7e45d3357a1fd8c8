"""Controls for downloading, retraining and switching models."""
