"""The exceptions that tilecc raises."""

from __future__ import annotations


class CompileError(Exception):
    """A kernel that cannot be compiled. The text starts with the user's `file:line:column`.

    With only a message, the text is taken as it is. `column` counts characters from 1, and 0 means unknown.
    """

    def __init__(self, message: str, file: str | None = None, line: int = 0, column: int = 0) -> None:
        super().__init__(message, file, line, column)
        self.message = message
        self.file = file
        self.line = line
        self.column = column

    def __str__(self) -> str:
        if self.file is None:
            return self.message
        import linecache

        source = linecache.getline(self.file, self.line).rstrip()
        column = self.column or len(source) - len(source.lstrip()) + 1
        heading = f"{self.file}:{self.line}:{column}: error: {self.message}"
        if not source:
            return heading
        margin = "".join(character if character == "\t" else " " for character in source[: column - 1])
        return f"{heading}\n{source}\n{margin}^"


class KernelError(Exception):
    """A fault that a running kernel committed.

    `kind` is one of race, bounds, misaligned, uninitialized, async, deadlock, tmem, assert and unsupported.
    """

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message, kind)
        self.message = message
        self.kind = kind

    def __str__(self) -> str:
        return self.message
