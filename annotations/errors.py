"""Errors that the user can act on. Commands print them without a traceback."""


class InputError(ValueError):
    """A bad call or file. The message names the place, the value and the remedy."""


class VideoError(InputError):
    """One video, or a file that belongs to it, cannot be used. Other videos are unaffected."""


class UnfinishedError(RuntimeError):
    """A good call that the machine cut short, as with a full disk. What was finished is kept."""

    def __init__(self, place: object, cause: object) -> None:
        super().__init__(place, cause)

    def __str__(self) -> str:
        return "The work in {} was cut short: {}. Remove the cause and repeat the command.".format(*self.args)
