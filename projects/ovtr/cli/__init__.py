"""The `ovtr` command: one file for each subcommand, and argument parsing only."""
