"""Reads, checks, merges and writes scene files and folders of them."""
