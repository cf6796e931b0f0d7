"""Errors that the user can act on. Commands print them without a traceback."""


class InputError(ValueError):
    """A bad call or file. The message names the place, the value and the remedy."""


class VideoError(InputError):
    """One video, or a file that belongs to it, cannot be used. Other videos are unaffected."""
