"""Running benchdnn's cases: their data, their verdicts, and the lines that report them."""
