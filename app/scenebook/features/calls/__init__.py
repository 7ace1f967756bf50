"""Kept calls: finding them, rendering them again, replaying them on a change, and erasing them."""
