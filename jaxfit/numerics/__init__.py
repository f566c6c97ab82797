"""Array building blocks that know nothing of fitting."""
