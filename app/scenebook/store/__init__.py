"""The tables, the rules that the database keeps, and all reading and writing of them."""
