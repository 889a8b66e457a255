"""Reads the traces of docs/trace-format.md, a chunk at a time, and finds what they show."""
