"""Writes types for scenes, so that a type checker knows their variables."""
