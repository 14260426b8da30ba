"""The built-in models. Each module or folder here is one: `--model` takes its name, and its class is `Model`."""
