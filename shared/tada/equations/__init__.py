"""The mathematics: pure functions on tensors, with no files, logging or settings."""
