"""What the package raises and warns of."""


class ResultError(ValueError):
    """A file or a frame cannot be used as asked. The message names the cause and the way out."""


class ForeignFile(ResultError):
    """Not a result of synclab, or too damaged to tell."""


class NewerFormat(ResultError):
    """Written by a synclab that is newer than this package."""


class StudyWarning(UserWarning):
    """Some of a study's runs are not complete."""


class ComparisonWarning(UserWarning):
    """Compared runs differ in more than what is being compared."""
