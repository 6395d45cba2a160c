"""The parts of the tuner, whose interface is tilecc/autotuner.py.

`search` takes the candidates through compiling, checking and timing, and `judge` decides whose results are right. A
`bench` runs one candidate at a time: in this process, in one of `processes`, or on a Ray `cluster`.
"""
