"""One file a command. Its function is the public API, and the command line is made from its signature.

A function imports what it needs when it is called, so that `import f2f` and `--help` do not wait for PyTorch.
"""
