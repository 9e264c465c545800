"""What may leave a site, and the noise of differential privacy."""
