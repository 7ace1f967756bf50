"""Dumps a whole registry to a file, and restores it."""
