"""Turns live frames into snapshots, and photographs into results. It knows nothing of HTTP."""
