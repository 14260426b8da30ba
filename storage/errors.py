"""The errors that users are meant to read. Each message names the file, the cause and the remedy."""


class F2FError(Exception):
    """Something the user can put right. The command line prints it without a traceback."""


class DamagedError(F2FError):
    """Stored bytes are missing or differ from those that were written."""


class StorageError(F2FError):
    """The disk or the server refused a read or a write, so carrying on with other clips is pointless."""
