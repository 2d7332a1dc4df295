"""One thin file for each subcommand that the training package adds to `walnut`."""
