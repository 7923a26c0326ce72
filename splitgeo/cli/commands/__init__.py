"""The implementation of each command, imported when it runs."""
