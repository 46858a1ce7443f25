"""Stress runs, at any size. docs/stress.md has the commands, and pytest runs a slice of each."""
