"""Finds the JSON in a model's reply, and checks it."""
