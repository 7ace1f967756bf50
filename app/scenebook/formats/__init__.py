"""Importers of other tools' prompts: one module a format, and what they share."""
