"""Plumbing that knows nothing of walnuts: files, settings, parallel work and text."""
