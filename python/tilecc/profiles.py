"""What `Kernel.profile` gives: the measured time of each source line, for each role of a block."""

from __future__ import annotations

import functools
import json
import os
from typing import Any, NamedTuple

from tilecc import _native
from tilecc.kernel import framed, source_of, write_whole

_TEXT, _JSON, _TRACE, _HTML = range(4)


class Line(NamedTuple):
    """One kind of work or wait of one source line, in one role. The figures are means for one warp of one block."""

    kernel: str
    role: str
    file: str
    line: int
    what: str
    is_wait: bool
    cycles: float
    times: float  # that the warp came to it
    share: float  # of the block's time


class Profile:
    """Printing it gives a table, and a notebook shows its page. `outputs` is what the launch returned."""

    def __init__(self, handle: Any, outputs: Any) -> None:
        self._handle = handle
        self.outputs = outputs

    def _report(self, form: int) -> str:
        text: str = _native.profile_report(self._handle, form, source_of)
        return text

    def __str__(self) -> str:
        return self._report(_TEXT)

    @functools.cached_property
    def data(self) -> dict[str, Any]:
        """All the figures, as `tilecc profile --json` prints them."""
        found: dict[str, Any] = json.loads(self._report(_JSON))
        return found

    @property
    def lines(self) -> list[Line]:
        """By kernel and role, the costliest first."""
        return [Line(kernel["name"], **line) for kernel in self.data["kernels"] for line in kernel["lines"]]

    def html(self) -> str:
        """The report's web page, with the measured timeline."""
        return self._report(_HTML)

    def _repr_html_(self) -> str:
        return framed(self.html(), "tilecc profile")

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes that page."""
        write_whole(path, self.html())

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes every interval in the Trace Event format, which Perfetto opens."""
        write_whole(path, self._report(_TRACE))
