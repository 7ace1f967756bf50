"""Converts a rendered prompt to the form that each provider takes."""
