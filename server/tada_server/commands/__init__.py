"""The commands. Each imports its libraries only when it runs, so that the help is quick."""
