"""`tada-client check`: what can be found wrong before a run."""
