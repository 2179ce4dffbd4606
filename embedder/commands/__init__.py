"""A module for each subcommand of `embed`. It imports its work when it runs, so that `--help` is quick."""
