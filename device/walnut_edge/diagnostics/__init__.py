"""Checks an installed device (`walnut doctor`) and changes its config safely."""
