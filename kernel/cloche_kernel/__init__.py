"""The kernels that run code inside a sandbox. docs/kernels.md describes what they do."""
