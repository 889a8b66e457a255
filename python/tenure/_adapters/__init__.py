"""The private parts of putting other libraries on the pool.

Every child process imports this at start-up, so it imports nothing itself.
"""
