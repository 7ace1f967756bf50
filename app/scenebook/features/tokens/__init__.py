"""Tokens and sessions, with which people and programs sign in to the server."""
