"""Federated, source-free adaptation of medical image models."""
