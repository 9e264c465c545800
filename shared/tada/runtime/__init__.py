"""What any program needs: errors, settings, files, the console, logs and child processes."""
