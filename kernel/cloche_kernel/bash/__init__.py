"""The Bash kernel: one lasting shell, and a driver that speaks for it."""
