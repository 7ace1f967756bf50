"""Open change requests: listing them, and deciding on them with their test results in view."""
