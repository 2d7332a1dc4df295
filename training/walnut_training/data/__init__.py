"""Labelled images: reading them, holding them on the training device, and augmenting them."""
