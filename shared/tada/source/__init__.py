"""What happens once, where the source images are."""
