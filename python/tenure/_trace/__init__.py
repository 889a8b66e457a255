"""Reads traces (docs/trace-format.md) and RMM's logs, and finds what a trace shows.

This file imports nothing, since the reader of logs has to work without NumPy or the core.
"""
