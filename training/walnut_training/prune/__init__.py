"""Channel pruning to a budget."""
