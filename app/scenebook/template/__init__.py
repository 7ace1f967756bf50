"""Parses templates and renders them to messages. It uses no database, file or network."""
