"""Moves a team's own table of prompts into the registry."""
