"""The ways in which a script ends early."""


class CompileError(Exception):
    """The text is not a valid script. Lines and columns count from 1."""

    def __init__(self, message: str, position: tuple[int, int]) -> None:
        self.line, self.column = position
        super().__init__(f"line {self.line}: {message} (column {self.column})")


class ScriptError(Exception):
    """A script failed while it ran. `line` is filled in on the way out, and stays 0 for an error in its result."""

    line = 0

    def __str__(self) -> str:
        return f"line {self.line}: {super().__str__()}" if self.line else super().__str__()


class LimitError(ScriptError):
    """A script took more time or space than it may."""


class Exit(Exception):
    """A function of the host's raises it to end the script successfully."""
