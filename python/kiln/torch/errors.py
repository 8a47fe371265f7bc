"""The error of the PyTorch front end."""


class UnsupportedError(NotImplementedError):
    """An operator, or a use of one, that kiln cannot compile."""
