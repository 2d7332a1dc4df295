"""The papers' comparisons."""
