"""Text to tree to messages. Pure: no database, files or network."""
