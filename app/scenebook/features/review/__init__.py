"""Changes made as a user: applied, held for a second person, or refused."""
