"""A module for each subcommand of `store`. It imports its work when it runs, so that `--help` is quick."""
