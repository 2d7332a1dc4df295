"""The daemon: one pipeline that watches a source, and an HTTP API that reads its snapshots."""
