"""The inputs of `commands.py`, by area."""
