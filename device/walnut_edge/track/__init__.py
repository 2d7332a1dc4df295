"""Gives each fruit an id that lasts from frame to frame while the camera moves."""
