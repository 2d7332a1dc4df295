"""Scoring a model file through the detector that the device runs. Nothing here needs torch."""
