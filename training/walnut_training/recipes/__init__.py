"""The recipe format, and the shipped recipes."""
