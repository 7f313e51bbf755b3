"""Holds the exception of ensembles. It imports nothing, so that the CLI can catch it without loading the rest."""


class EnsembleError(Exception):
    """An ensemble cannot start or go on. The message gives the cause and the remedy."""
