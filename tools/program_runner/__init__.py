"""The parts of run_programs.py."""
