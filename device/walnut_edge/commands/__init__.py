"""One module per subcommand. Each imports what is slow inside `run`, so that `walnut --help` is quick."""
