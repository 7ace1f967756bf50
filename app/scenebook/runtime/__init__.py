"""The Registry: what is live, kept in memory and kept fresh."""
