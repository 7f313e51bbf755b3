class EnsembleError(Exception):
    """Its message gives the cause and the remedy."""
