"""The executor for host arrays: it cuts them into pieces of a few standard sizes, and runs those on all cores."""
