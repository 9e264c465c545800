"""The source package, and the source's statistics in it."""
