"""The one pipeline that changes the registry, and a module for each operation."""
