"""A module for each subcommand of `heads`. It imports its work when it runs, so that `--help` is quick."""
