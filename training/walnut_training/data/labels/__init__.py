"""Readers of the label formats, and of the folder layouts that labelling tools put them in."""
