"""The exceptions that emugpu raises."""


class InvalidProblem(ValueError):
    """The problem, an option or an input file is malformed."""


class Unsupported(RuntimeError):
    """The problem is well formed, but the chosen implementation or device cannot run it."""


class CheckFailed(RuntimeError):
    """Checked mode found a fault in the plan's launches."""
