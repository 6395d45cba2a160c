"""Turns decorated Python functions into calls on the C builder.

`source` finds a function's syntax tree and `rewrite` routes its names and control flow through a `Scope`.
Running the rewritten function under a `Trace` then builds the kernel, by way of the operators on `values`.
"""
