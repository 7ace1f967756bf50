"""Cases, and how versions do on them."""
