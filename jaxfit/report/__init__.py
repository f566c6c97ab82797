"""Text, plots, tables and xarray out, from plain values."""
