"""The options that describe an allocation, which sbatch, srun and salloc share."""

from allot.cli.slurm.allocation import readers
from allot.cli.slurm.common.options import Option, hint, honoured, refused
from allot.cli.slurm.values.numbers import count, integer, whole
from allot.cli.slurm.values.signals import parse_warning_signal
from allot.cli.slurm.values.sizes import parse_megabytes
from allot.cli.slurm.values.times import parse_time

_COUNTS_TASKS = "With --nodes and no count of tasks, it multiplies their number. It chooses no nodes."
_NO_BINDING = "Allot limits a job's CPU time and memory, and binds no task to a core or a socket."
_NO_TOPOLOGY = "Only speed depends on it. An admin can give a QOS a `prefer_same` or a `require_same`."
_NO_CONTAINERS = "Call apptainer or podman in the script, or use `allot run --image`."
_NO_SAMPLING = "Allot samples the use of GPUs by itself."


def _count(written: str, note: str) -> Option:
    return honoured(written, note, read=count, complaint='Invalid numeric value "{text}" for {flag}.')


_WHO_AND_WHERE = (
    honoured("-A, --account=NAME", "Names the budget that pays."),
    honoured("-p, --partition=NAMES", "Names the clusters in which the job may run."),
    honoured("-q, --qos=NAME", "Names the job's class."),
    honoured("-C, --constraint=FEATURES", "Asks for types of GPU or labels of clusters, as in a100|h100."),
    honoured("-M, --clusters, --cluster=NAMES", "Must name this site, whose name then follows the job's id."),
    honoured(
        "--reservation=NAME",
        "Takes the budget, the cluster and the start of the booking that has this id or this reason. The job goes to "
        "the booked GPUs first, but may also run on others, and after the booking ends.",
    ),
    honoured("-J, --job-name=NAME", "Names the job."),
    honoured("--comment=TEXT", "Keeps a comment with the job."),
    honoured("-D, --chdir=FOLDER", "Runs in this folder, and not in the current one."),
    honoured("-w, --nodelist=HOSTS", "Runs on these nodes and no others. A value with a slash names a file of them."),
    honoured("-F, --nodefile=FILE", "Runs on the nodes that the file names."),
    honoured("-x, --exclude=HOSTS", "Keeps off these nodes. A value with a slash names a file of them."),
    honoured("--mail-type=EVENTS", "Sends mail at these events, such as BEGIN,END,FAIL.", read=readers.mail_types),
    honoured("--mail-user=ADDRESS", "Sends that mail here."),
    honoured("-Q, --quiet", "Prints only errors."),
    honoured("-v, --verbose", "Prints the options as they were understood."),
)
_WHEN = (
    honoured(
        "-t, --time=TIME", "Limits each attempt, and protects it as far as the site allows.", read=readers.time_limit
    ),
    honoured("--time-min=TIME", "Asks for only this much protection, to start sooner.", read=readers.time_limit),
    honoured("-b, --begin=TIME", "Starts no earlier, as in 16:00 or now+2hours.", read=parse_time),
    honoured(
        "--deadline=TIME",
        "Has Allot plan for the job to end by then. A job that will be late is not removed.",
        read=parse_time,
    ),
    honoured(
        "-d, --dependency=CONDITIONS",
        "Waits for other jobs, by after, afterany, afterok, afternotok, aftercorr or singleton.",
    ),
    honoured("-H, --hold", "Holds the job until `scontrol release`."),
    honoured(
        "--nice[=N]", "Lowers the job's priority inside its budget, by 100 unless N says otherwise.", read=integer
    ),
    honoured("--priority=N", "Sets the job's priority inside its budget.", read=readers.priority),
    honoured(
        "--signal=[B:]SIGNAL[@SECONDS]",
        "Sends a signal that long before the time limit, and at a preemption. With B: only the script gets it.",
        read=parse_warning_signal,
    ),
)
_HOW_MUCH = (
    honoured("-N, --nodes=N[-M]", "Asks for this many nodes, or for a number in a range.", read=readers.node_count),
    honoured("--use-min-nodes", "Takes the lower end of a range of nodes."),
    _count("-n, --ntasks=N", "Asks for room for this many tasks."),
    _count(
        "--ntasks-per-node, --tasks-per-node=N", "Puts this many tasks on each node, or with --ntasks at most so many."
    ),
    _count("--ntasks-per-gpu, --ntasks-per-tres=N", "Asks for this many tasks for each GPU."),
    _count("-c, --cpus-per-task=N", "Asks for this many CPUs for each task."),
    _count("--cpus-per-gpu=N", "Asks for this many CPUs for each GPU."),
    _count("--mincpus=N", "Asks for at least this many CPUs on each node."),
    honoured("--gres=gpu[:TYPE][:N]", "Asks for GPUs on each node."),
    honoured("-G, --gpus=[TYPE:]N", "Asks for GPUs over all nodes."),
    honoured("--gpus-per-node=[TYPE:]N", "Asks for GPUs on each node."),
    honoured("--gpus-per-task=[TYPE:]N", "Asks for GPUs for each task."),
    honoured("--gpus-per-socket=[TYPE:]N", "Asks for this many GPUs times --sockets-per-node on each node."),
    honoured(
        "--tres-per-task=LIST",
        "Asks for CPUs and GPUs for each task, as in cpu=4,gres/gpu=1.",
        read=readers.resources_per_task,
        since="23.02",
    ),
    honoured("--gpu-bind=HOW", "Says which GPUs each task of a step sees."),
    honoured("--tres-bind=gres/gpu:HOW", "Stands for --gpu-bind.", read=readers.gpu_binding, since="23.11"),
    honoured(
        "--mem=SIZE", "Asks for memory on each node, in MiB or with a unit. 0 is all of it.", read=parse_megabytes
    ),
    honoured("--mem-per-cpu=SIZE", "Asks for memory for each CPU.", read=parse_megabytes),
    honoured("--mem-per-gpu=SIZE", "Asks for memory for each GPU.", read=parse_megabytes),
    honoured(
        "--exclusive[=WHO]",
        "Takes whole nodes, and is charged for them. The values user, mcs and topo are refused.",
        read=readers.exclusiveness,
    ),
    honoured("-S, --core-spec=N", "Takes whole nodes, and sets none of their cores aside.", read=whole),
    honoured("--thread-spec=N", "Takes whole nodes, and sets none of their threads aside.", read=whole),
    honoured("-O, --overcommit", "Lets the tasks on a node share the CPUs of one."),
    honoured("-m, --distribution=HOW", "Says how tasks are dealt out to nodes.", read=readers.distribution),
    honoured("--sockets-per-node=N", _COUNTS_TASKS, read=readers.node_parts),
    honoured("--cores-per-socket=N", _COUNTS_TASKS, read=readers.node_parts),
    honoured("--threads-per-core=N", _COUNTS_TASKS, read=readers.node_parts),
    honoured("-B, --extra-node-info=S[:C[:T]]", "Gives sockets, cores and threads at once.", read=readers.node_parts),
)
_HINTS = (
    hint("--acctg-freq=LIST", _NO_SAMPLING),
    hint("--profile=TYPES", _NO_SAMPLING),
    hint("--hint=HINT", _NO_BINDING),
    hint("--mem-bind=HOW", _NO_BINDING),
    hint("--ntasks-per-core=N", _NO_BINDING),
    hint("--ntasks-per-socket=N", _NO_BINDING),
    hint("--gres-flags=FLAGS", _NO_BINDING),
    hint("--contiguous", _NO_TOPOLOGY),
    hint("--switches=N[@TIME]", _NO_TOPOLOGY),
    hint("--spread-job", _NO_TOPOLOGY),
    hint("--segment=N", _NO_TOPOLOGY, since="24.05"),
    hint("--consolidate-segments", _NO_TOPOLOGY, since="25.11"),
    hint("--spread-segments", _NO_TOPOLOGY, since="25.11"),
    hint("--network=TYPE", "Allot does not configure the network."),
    hint("--resv-ports[=N]", "Allot reserves no ports for MPI, which finds its own."),
    hint("--cpu-freq=FREQUENCY", "Allot leaves the clocks of CPUs as they are."),
    hint("--gpu-freq=FREQUENCY", "Allot leaves the clocks of GPUs as they are."),
    hint("--power=FLAGS", "Allot sets no power caps."),
    hint("--delay-boot=MINUTES", "No node is rebooted for a job."),
    hint("-k, --no-kill[=off]", "A job that loses a node is stopped as a whole, and a warning says so."),
    hint("--prefer=FEATURES", "The job runs wherever its partition and its constraint allow."),
    hint("-s, --oversubscribe", "Jobs share nodes anyway, and never a GPU."),
    hint("--tmp=SIZE", "Nodes are not chosen by the size of their disks.", read=parse_megabytes),
    hint("--mem-update=MARGIN@DELAY", "A job keeps all of its memory until it ends.", since="26.05"),
    hint("--mcs-label=LABEL", "Nodes are not set apart by labels of jobs."),
    hint("--wckey=KEY", "Use is reported by budget and by user."),
    hint("--extra=TEXT", "No nodes are chosen by it.", since="23.02"),
    hint("--stepmgr", "A job always manages its own steps.", since="24.05"),
)
_REFUSED = (
    refused("--bb=SPEC", "There are no burst buffers. Copy the files in the script."),
    refused("--bbf=FILE", "There are no burst buffers. Copy the files in the script."),
    refused("--cluster-constraint=FEATURES", "Choose clusters with --partition or --constraint."),
    refused("--container=BUNDLE", _NO_CONTAINERS),
    refused("--container-id=ID", _NO_CONTAINERS, since="23.02"),
    refused("--container-type=TYPE", _NO_CONTAINERS, since="26.05"),
    refused("--container-image=IMAGE", _NO_CONTAINERS),
    refused("--context=CONTEXT", "Set the SELinux context with runcon in the script."),
    refused("--uid=USER", "A job runs as whoever submits it. Sign in as that user."),
    refused("--gid=GROUP", "A job has its owner's groups. Choose among them with sg in the script."),
    refused("-L, --licenses=LIST", "To limit how many jobs run at once, use --array=1-N%M or --dependency=singleton."),
    refused("--resources=LIST", "Ask for GPUs with --gres, and for a kind of node with --constraint.", since="25.05"),
    refused("--reboot", "An admin can reboot nodes with `allot nodes`."),
    refused(
        "--oom-kill-step[=0|1]",
        "Use srun --kill-on-bad-exit, which ends a step when one of its tasks is killed.",
        unless=("0",),
        since="24.11",
    ),
)
ALLOCATION_OPTIONS = (*_WHO_AND_WHERE, *_WHEN, *_HOW_MUCH, *_HINTS, *_REFUSED)

_NAMED_ALIKE = (
    *("account", "acctg-freq", "clusters", "constraint", "container", "container-id", "core-spec", "cpus-per-gpu"),
    *("delay-boot", "exclusive", "gpu-bind", "gpu-freq", "gpus", "gpus-per-node", "gpus-per-task", "gres"),
    *("gres-flags", "hint", "mem-bind", "mem-per-cpu", "mem-per-gpu", "network", "no-kill", "overcommit"),
    *("partition", "power", "profile", "qos", "reservation", "signal", "spread-job", "thread-spec"),
    *("threads-per-core", "tres-bind", "tres-per-task", "use-min-nodes", "wckey"),
)
_NAMED_OTHERWISE = {
    "BURST_BUFFER": "bb",
    "DEBUG": "verbose",
    "MEM_PER_NODE": "mem",
    "REQ_SWITCH": "switches",
    "SEGMENT_SIZE": "segment",
    "TIMELIMIT": "time",
}


def variables_for(prefix: str, *more: str) -> dict[str, str]:
    """Return the variables that stand for the shared options, and for `more` options that are named alike."""
    suffixes = {name.upper().replace("-", "_"): name for name in (*_NAMED_ALIKE, *more)} | _NAMED_OTHERWISE
    own = {f"{prefix}_{suffix}": name for suffix, name in suffixes.items()}
    return {"SLURM_CLUSTERS": "clusters", "SLURM_HINT": "hint"} | own
