"""One module for each subcommand, which defines it as the function `command`."""
