from bsiwatch.errors import BsiwatchError


class TrainingError(BsiwatchError):
    """An error for a source, checkpoint or study that cannot be trained on or compared."""
