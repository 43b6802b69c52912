"""Turns Python values into rich results."""
