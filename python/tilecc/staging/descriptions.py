"""What the builder's table says of each name under `T.`, as Python's signatures and docstrings."""

from __future__ import annotations

import ast
import functools
import inspect
import re
import textwrap
from typing import NamedTuple

from tilecc import _native


class Keyword(NamedTuple):
    """One parameter. Its `kind` is a word of the table's, such as "flag", or None if the table lacks it."""

    parameter: inspect.Parameter
    others: list[str]  # its other spellings
    kind: str | None
    meaning: str | None


class Description(NamedTuple):
    """One row of the table."""

    section: str
    introduction: str
    spelling: str | None  # of its signature, if it is an operation
    result: str
    meaning: str
    shares_meaning: bool  # with the row above

    @property
    def keywords(self) -> list[Keyword]:
        """Its parameters, in order."""
        found: list[Keyword] = []
        for word in (self.spelling or "").partition("->")[0].split():
            found.append(_keyword(word, found[-1].parameter if found else None))
        return found

    @property
    def signature(self) -> inspect.Signature:
        """An optional parameter whose default the table does not give has None, which stands for leaving it out."""
        return inspect.Signature([keyword.parameter for keyword in self.keywords])

    @property
    def docstring(self) -> str:
        """Its meaning, and those of its keywords."""
        notes = [f"- `{each.parameter.name}`: {each.meaning}." for each in self.keywords if each.meaning]
        lines = [textwrap.fill(note, 112, subsequent_indent="  ") for note in notes]
        return "\n".join([textwrap.fill(self.meaning, 112), "", *lines]).strip()


def _keyword(word: str, before: inspect.Parameter | None) -> Keyword:
    if word == "**":
        return Keyword(inspect.Parameter("hints", inspect.Parameter.VAR_KEYWORD), [], "any", None)
    spellings, *optional = re.split("[?=]", word)
    name, *others = spellings.lstrip("*").split("|")
    default = inspect.Parameter.empty if not optional else ast.literal_eval(optional[0] or "None")
    kind: inspect._ParameterKind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    if word.startswith("*"):
        kind = inspect.Parameter.VAR_POSITIONAL
    elif before and (before.kind != kind or (before.default is not before.empty and not optional)):
        kind = inspect.Parameter.KEYWORD_ONLY
    return Keyword(inspect.Parameter(name, kind, default=default), others, *_native.describe_keyword(name))


@functools.cache
def descriptions() -> dict[str, Description]:
    """By name, in the table's order."""
    return {name: Description(*_native.describe_name(index)) for index, name in enumerate(_native.language_names())}
