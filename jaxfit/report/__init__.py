"""Showing a fit as text, HTML, tables, xarray and plots, from its public fields and the `Context` of its call."""
