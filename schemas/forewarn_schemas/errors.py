"""Errors that stop a run. Their messages say how to mend the cause and hold no patient data."""


class ForewarnError(Exception):
    """Base of every error that the command line prints as a single line."""


class ConfigError(ForewarnError):
    """The configuration, a recipe or an argument is wrong."""


class NothingScoredError(ConfigError):
    """The store has nothing yet to report on."""


class BrokenTableError(ForewarnError):
    """A source table cannot be trusted as a whole."""


class UnavailableError(ForewarnError):
    """A database, PACS or storage did not answer. Nothing is lost, and a later run can finish the work."""


class BundleError(ForewarnError):
    """A bundle is missing, altered or not usable here."""


class TrainingError(ForewarnError):
    """The cohort cannot support a model."""
