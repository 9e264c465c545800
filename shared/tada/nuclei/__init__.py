"""Synthetic images of nuclei, to try `task: nuclei` on."""
