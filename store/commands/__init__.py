"""A module for each subcommand of `store`. Heavy imports wait until one runs, so that `--help` is quick."""
