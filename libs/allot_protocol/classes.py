"""Classes of jobs, and limits on what is admitted."""

from allot_protocol.fields import Input


class ClassSpec(Input):
    """Defaults for the fields that a job of this class leaves out."""


class AdmissionLimit(Input):
    pass
