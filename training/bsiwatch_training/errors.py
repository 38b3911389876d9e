from bsiwatch.errors import BsiwatchError


class TrainingError(BsiwatchError):
    """A source or a checkpoint cannot give a model."""
