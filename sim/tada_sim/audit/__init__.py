"""Membership inference against a scenario's own package and rounds."""
