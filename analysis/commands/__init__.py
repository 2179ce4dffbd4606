"""A module for each subcommand of `analyze`. It imports its work when it runs, so that `--help` is quick."""
