"""Looking after an installed device: checking it, and changing its settings safely."""
