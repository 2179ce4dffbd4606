"""A module for each subcommand of `launch`. Heavy imports wait until it runs, to keep `--help` quick."""
