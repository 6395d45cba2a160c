"""Writes what is made from the builder's table of names: the stubs for editors, and docs/language-names.md.

Run it after a change to src/language/table_*.c or keywords.c, with the extension built: PYTHONPATH=python python
tools/describe_names.py
"""

from __future__ import annotations

import inspect
import itertools
import textwrap
from pathlib import Path

import tilecc.language as T
from tilecc.staging import values
from tilecc.staging.descriptions import Description, Keyword, descriptions

ROOT = Path(__file__).parent.parent
ORIGIN = "tools/describe_names.py writes this file from the table in src/language."

# For each of the table's words for what a parameter takes, or for what an operation gives.
TYPES = {
    "any": "_typing.Any",
    "buffer": "_kinds.Buffer",
    "dtype": "_kinds.DtypeLike",
    "flag": "_builtins.bool",
    "frame": "_kinds.Frame",
    "function": "_kinds.Function",
    "int": "_builtins.int",
    "layout": "_kinds.Layout",
    "loop": "_kinds.Loop",
    "none": "None",
    "scalar": "_kinds.Number",
    "text": "str",
    "tile": "_kinds.Buffer",
}
RESULTS = {**TYPES, "scalar": "_kinds.Scalar", "type": "_typing.Any"}
IMPORTS = "import builtins as _builtins\nimport typing as _typing\n\nfrom tilecc.staging import kinds as _kinds\n"
VECTOR_ELEMENTS = ("float16", "bfloat16", "float32", "int8", "int16", "int32", "uint8", "uint16", "uint32")


def python_names() -> dict[str, object]:
    """Those under `T.` that Python defines for itself."""
    found = {name: getattr(T, name) for name in dir(T) if name in vars(T)}
    return {name: item for name, item in found.items() if inspect.isclass(item) or inspect.isfunction(item)}


# ---- Stubs ----


def annotated(keyword: Keyword) -> inspect.Parameter:
    """The parameter, with its type as text."""
    parameter = keyword.parameter
    if keyword.kind is None:
        raise SystemExit(f"src/language/keywords.c has no row for '{parameter.name}'")
    is_optional = parameter.default is None and keyword.kind not in ("any", "dtype")
    return parameter.replace(annotation=Code(TYPES[keyword.kind] + " | None" * is_optional))


class Code(str):
    """Text that a signature shows without quotes."""

    __repr__ = str.__str__


def quoted(docstring: str, indent: str = "") -> str:
    """As a string in source."""
    return textwrap.indent('"""' + docstring + "\n" * ("\n" in docstring) + '"""\n', indent)


def function_stub(name: str, row: Description, first: str = "") -> str:
    """`first` is `self`, for a method."""
    signature = str(inspect.Signature([annotated(keyword) for keyword in row.keywords]))
    signature = signature.replace("(", f"({first}, ", 1) if first else signature
    return f"def {name}{signature} -> {RESULTS[row.result]}:\n{quoted(row.docstring, '    ')}"


def stub(name: str, path: str) -> str:
    """For `T.path`, which may also hold names of its own, as `GemmWarpPolicy` does."""
    row, kind = descriptions().get(path), values.NAMES.get(path)
    members = [each for each in descriptions() if each.startswith(f"{path}.")]
    if row and kind in (values.NAME_DTYPE, values.NAME_CONSTANT):
        return f"{name}: {'dtype' if kind == values.NAME_DTYPE else 'str'}\n{quoted(row.meaning)}"
    if row and not members and row.result != "type":
        return function_stub(name, row)
    parts = [function_stub("__call__", row, "self")] if row else []
    parts += ["def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...\n"] * (not members)
    for member in members:
        is_operation = values.NAMES[member] != values.NAME_CONSTANT
        parts.append("@staticmethod\n" * is_operation + stub(member.removeprefix(f"{path}."), member))
    body = textwrap.indent("".join(parts), "    ")
    return f"class _{name}:\n{body}\n{name}: _{name}\n" + (quoted(row.meaning) if row else "")


def language_stub() -> str:
    """For `tilecc.language`."""
    own = python_names()
    lines = [f"from {item.__module__} import {item.__name__} as {name}\n" for name, item in own.items()]
    imports = [line for line, (name, item) in zip(lines, own.items(), strict=True) if name == item.__name__]
    for name, item in own.items():
        if name != item.__name__:
            imports += [f"from {item.__module__} import {item.__name__} as _{name}\n", f"{name} = _{name}\n"]
    names = [name for name in dict.fromkeys(path.partition(".")[0] for path in descriptions()) if name not in own]
    vectors = [f"{element}x{lanes}" for element in VECTOR_ELEMENTS for lanes in (2, 4, 8, 16)]
    parts = [stub(name, name) for name in names] + [
        "".join(f"{name}: dtype\n" for name in vectors if name not in names)
    ]
    return "\n".join([quoted(f"The tile language. {ORIGIN}"), IMPORTS + "".join(imports), *parts])


def layout_stub() -> str:
    """For `tilecc.layout`."""
    parts = [stub(path.removeprefix("layout."), path) for path in descriptions() if path.startswith("layout.")]
    return "\n".join([quoted(f"Layouts for `T.annotate_layout`. {ORIGIN}"), IMPORTS, *parts])


# ---- The manual ----


def spelled(name: str, row: Description) -> str:
    """A name, with its parameters. Square brackets mark those that are optional and have no default to show."""
    if row.spelling is None:
        return f"`{name}`"
    shown = [keyword.parameter for keyword in row.keywords if keyword.parameter.name != "annotations"]
    words = [f"[{each.name}]" if each.default is None else str(each).replace("'", '"') for each in shown]
    return f"`{name}({', '.join(words)})`"


def section_page(rows: list[tuple[str, Description]]) -> list[str]:
    """Names that share a meaning share a line."""
    lines: list[tuple[list[str], Description]] = []
    for name, row in rows:
        if row.shares_meaning:
            lines[-1][0].append(f"`{name}`" if row.spelling == lines[-1][1].spelling else spelled(name, row))
        else:
            lines.append(([spelled(name, row)], row))
    first = rows[0][1]
    prose = [textwrap.fill(paragraph, 120) + "\n" for paragraph in first.introduction.split("\n\n") if paragraph]
    table = [f"| {', '.join(names)} | {row.meaning} |" for names, row in lines]
    return [f"## {first.section}\n", *prose, "| Name | Meaning |", "|---|---|", *table, ""]


def staging_page() -> list[str]:
    """The names that belong to the front ends."""
    spellings: dict[object, list[str]] = {}
    for name, item in python_names().items():
        if name not in descriptions():
            spellings.setdefault(item, []).append(f"`{name}`")
    summaries = {item: (inspect.getdoc(item) or "").splitlines()[0] for item in spellings}
    table = [f"| {', '.join(names)} | {summaries[item]} |" for item, names in spellings.items()]
    prose = (
        "These build a program rather than describe it. A `.tile` file has `prim_func`, `macro`, `Ref` and `const`.\n"
    )
    return ["## Staging\n", prose, "| Name | Meaning |", "|---|---|", *table, ""]


def keywords_page() -> list[str]:
    """Those that have a meaning of their own."""
    keywords: dict[str, dict[str, None]] = {}
    for keyword in itertools.chain.from_iterable(row.keywords for row in descriptions().values()):
        if keyword.meaning:
            keywords.setdefault(keyword.meaning, {})[f"`{keyword.parameter.name}`"] = None
    table = [f"| {', '.join(names)} | {meaning} |" for meaning, names in keywords.items()]
    return ["## Keywords\n", "| Keyword | Meaning |", "|---|---|", *sorted(table), ""]


def manual() -> str:
    """docs/language-names.md."""
    opening = (
        "[language.md](language.md) says what programs mean. Any other name or keyword is an error at the line that "
        "uses it. Square brackets mark optional arguments, and the [last section](#keywords) explains the keywords. "
        f"Most operations also take `annotations`. `help(T.gemm)` and an editor show the same text. {ORIGIN}"
    )
    lines = ["# The names under `T.`\n", textwrap.fill(opening, 120) + "\n", *staging_page()]
    sections = [list(rows) for _, rows in itertools.groupby(descriptions().items(), lambda row: row[1].section)]
    for rows in sorted(sections, key=lambda rows: rows[0][1].section.startswith(("Debugging", "Accepted"))):
        lines += section_page(rows)
    return "\n".join(lines + keywords_page())


def files() -> dict[Path, str]:
    """What each should hold."""
    return {
        ROOT / "python/tilecc/language/__init__.pyi": language_stub(),
        ROOT / "python/tilecc/layout.pyi": layout_stub(),
        ROOT / "docs/language-names.md": manual(),
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
