"""Makes and scores the models that the device runs."""
