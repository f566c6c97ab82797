"""Solving, sampling and scoring code that more than one method uses."""
