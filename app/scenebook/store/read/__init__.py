"""Reads the prompts that are served, now and in the past, and the history."""
