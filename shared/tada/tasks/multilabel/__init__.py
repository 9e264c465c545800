"""Several findings for an image, each present, absent or unknown."""
