"""Pure and traceable. Both executors run these."""
