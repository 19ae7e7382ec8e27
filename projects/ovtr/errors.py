"""The error type that is shown to users."""


class InputError(ValueError):
    """Invalid input or settings. The message is one line: the cause, then the remedy."""


def format_error(error: Exception) -> str:
    """Return the message of `error` as one line."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).splitlines())
