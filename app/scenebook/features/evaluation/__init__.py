"""Runs cases on prompts, grades the replies, and stores cases and runs."""
