"""Keeps a folder of scene files and the database in step: status, pull and export."""
