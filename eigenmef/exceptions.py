"""The errors and warnings that eigenmef raises."""


class DataError(ValueError):
    """The data cannot be used as given. The message names the cause and the cure."""


class ModelError(ValueError):
    """A model's functions or parameters do not describe a diffusion."""


class EstimationError(ValueError):
    """The estimating equations have no usable root on this data."""


class EigenMEFWarning(UserWarning):
    """Base class of eigenmef's warnings."""


class EpsMismatchWarning(EigenMEFWarning):
    """The data contradict the given ``eps``, so the errors come from the data."""
