"""A module for each subcommand of `launch`. It imports its work when it runs, so that `--help` is quick."""
