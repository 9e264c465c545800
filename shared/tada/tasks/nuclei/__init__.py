"""Outlining and classifying nuclei."""
