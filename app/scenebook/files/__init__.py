"""Scene files, folders of them, and the built-in packs."""
