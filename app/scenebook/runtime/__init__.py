"""The Registry, which keeps the live prompts in memory and up to date."""
