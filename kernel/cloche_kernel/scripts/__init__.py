"""Lets code that was written as a script run unchanged in a cell."""
