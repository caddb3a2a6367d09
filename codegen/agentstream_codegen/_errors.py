class CodegenError(Exception):
    """A manifest, an option or an output folder that cannot be used. The message is one line."""
