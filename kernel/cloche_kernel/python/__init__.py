"""The Python kernel: its loop, its cells and its warm start."""
