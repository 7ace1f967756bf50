"""Definitions, references, compiled prompts and what they render to. Pure."""
