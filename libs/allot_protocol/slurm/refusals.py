"""The words with which Slurm refuses a submission, which tools look for in sbatch's errors."""

PARTITION = "Invalid partition name specified"
ACCOUNT = "Invalid account or account/partition combination specified"
QOS = "Invalid qos specification"
FEATURE = "Invalid feature specification"
GRES = "Invalid generic resource (gres) specification"
RESERVATION = "Requested reservation is invalid"
HARDWARE = "Requested node configuration is not available"
NODE_COUNT = "Node count specification invalid"
NODE_NAME = "Invalid node name specified"
NODES_ELSEWHERE = "Requested nodes not in this partition"
TIME = "Requested time limit is invalid (missing or exceeds some limit)"
TIME_MIN = "Invalid time-min specification (exceeds job's time or other limits)"
DEPENDENCY = "Job dependency problem"
NOT_PENDING = "Job is no longer pending execution"
UNSUPPORTED = "Requested operation not supported on this system"


class SlurmRefusalError(Exception):
    """A request in Slurm's terms that cannot be met. `field` is the field of the `slurm` record that is at fault."""

    def __init__(self, words: str, field: str, cause: str, remedy: str, status: int = 422) -> None:
        super().__init__(f"{words}. {cause} {remedy}")
        self.field, self.cause, self.remedy, self.status = field, f"{words}. {cause}", remedy, status
