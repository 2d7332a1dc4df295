"""Camera calibration, and the position of each fruit in metres."""
