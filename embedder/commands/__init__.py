"""A module for each subcommand of `embed`. Heavy imports wait until it runs, to keep `--help` quick."""
