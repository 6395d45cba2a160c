"""Runs other projects' programs, unedited, on TileLang and on tilecc, and times every kernel that they launch on both.

`referee` runs the pairs of processes, `side` is what happens in each, and `launches` keeps and replays a launch.
"""
