"""The pytest plugin that comes with the `kernelproof` command. It has no interface for other Python code."""
