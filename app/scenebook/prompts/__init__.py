"""Turns a reference into a prompt, and renders it. It uses no database, file or network."""
