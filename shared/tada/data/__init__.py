"""Reading what users have: tables, folders, images and slides."""
