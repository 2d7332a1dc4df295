"""The daemon: its config, its process, and the HTTP API that serves the pipeline's snapshots."""
