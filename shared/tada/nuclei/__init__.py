"""The second task: finding nuclei, outlining them and naming their classes."""
