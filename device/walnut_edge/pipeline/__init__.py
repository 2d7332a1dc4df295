"""Runs the live loop: capture, detection, tracking and ranging. It knows nothing of HTTP."""
