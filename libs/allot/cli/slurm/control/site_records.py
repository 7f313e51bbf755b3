"""`scontrol show node`, `show partition`, `show config` and `ping`."""

import re
import time
from datetime import timedelta
from typing import TYPE_CHECKING

from allot.cli.slurm.common.command_line import Given
from allot.cli.slurm.common.session import SlurmError
from allot.cli.slurm.control.records import Lines, print_records, say
from allot.cli.slurm.programs import VERSION
from allot.cli.slurm.reports import nodes as text
from allot.cli.slurm.reports.cells import NULL, moment, tres
from allot.cli.slurm.reports.selection import MIN_JOB_AGE
from allot.cli.slurm.values.host_lists import expand_hosts, fold_hosts, natural_order
from allot.cli.slurm.values.times import format_duration
from allot.errors import UnreachableError
from allot_protocol.views.slurm import Partition, SlurmNames
from allot_protocol.views.slurm_reports import SlurmNode

if TYPE_CHECKING:
    from allot.client import Client


def show_nodes(client: "Client", given: Given, words: list[str]) -> int:
    site, nodes = client.slurm_names(), {node.name: node for node in client.slurm_nodes()}
    try:
        names = expand_hosts(words[0]) if words else sorted(nodes, key=natural_order)
    except ValueError as error:
        raise SlurmError(f"Invalid hostlist: {error}", bare=True) from None
    if not nodes and not words:
        say(given, "No nodes in the system")
    for name in names:
        if name not in nodes:
            say(given, f"Node {name} not found")
            return 1
        print_records([_node(nodes[name], site, with_details="details" in given)], given)
    return 0


def _gpus(node: SlurmNode) -> int:
    return sum(each.total for each in node.gres)


def _node(node: SlurmNode, site: SlurmNames, *, with_details: bool) -> Lines:
    features, used_gpus = text.features(node, site), sum(len(each.used) for each in node.gres)
    yield f"NodeName={node.name} CoresPerSocket={node.cpus} "
    yield f"CPUAlloc={node.used_cpus} CPUEfctv={node.cpus} CPUTot={node.cpus} CPULoad=N/A"
    yield from (f"AvailableFeatures={features}", f"ActiveFeatures={features}", f"Gres={text.gres(node)}")
    yield from ("GresDrain=N/A", f"GresUsed={text.used_gres(node)}") if with_details else ()
    yield f"NodeAddr={node.address or node.name} NodeHostName={node.name} Version={VERSION}"
    yield f"RealMemory={node.memory} AllocMem={node.used_memory} FreeMem=N/A Sockets=1 Boards=1"
    yield f"State={text.whole_state(node)} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"
    yield f"Partitions={','.join(each.name for each in site.partitions if node.cluster in each.clusters)} "
    yield from ("BootTime=None SlurmdStartTime=None", "LastBusyTime=Unknown")
    yield f"CfgTRES={','.join(tres(node.cpus, node.memory, 0, _gpus(node)))}"
    yield f"AllocTRES={','.join(tres(node.used_cpus, node.used_memory, 0, used_gpus, billing=False))}"
    yield from (
        "CapWatts=n/a",
        "CurrentWatts=0 AveWatts=0",
        "ExtSensorsJoules=n/s ExtSensorsWatts=0 ExtSensorsTemp=n/s",
    )
    yield node.reason and f"Reason={node.reason} [{node.reason_by or 'allot'}@{moment(node.reason_at, 'Unknown')}]"


def show_partitions(client: "Client", given: Given, words: list[str]) -> int:
    site, nodes = client.slurm_names(), client.slurm_nodes()
    if not (chosen := [each for each in site.partitions if [each.name] == words or not words]):
        say(given, f"Partition {words[0]} not found")
        return 1
    print_records((_partition(each, text.nodes_of(each, nodes)) for each in chosen), given)
    return 0


def _length(length: timedelta | None, otherwise: str) -> str:
    return format_duration(int(length.total_seconds())) if length else otherwise


def _partition(partition: Partition, nodes: list[SlurmNode]) -> Lines:
    cpus, memory = sum(node.cpus for node in nodes), sum(node.memory for node in nodes)
    usual, longest = _length(partition.default_time, "NONE"), _length(partition.max_time, "UNLIMITED")
    yield f"PartitionName={partition.name}"
    yield "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL"
    yield f"AllocNodes=ALL Default={'YES' if partition.is_default else 'NO'} QoS={partition.qos or 'N/A'}"
    yield f"DefaultTime={usual} DisableRootJobs=NO ExclusiveUser=NO GraceTime=0 Hidden=NO"
    yield f"MaxNodes=UNLIMITED MaxTime={longest} MinNodes=0 LLN=NO MaxCPUsPerNode=UNLIMITED"
    yield f"Nodes={fold_hosts(node.name for node in nodes) or NULL}"
    yield "PriorityJobFactor=1 PriorityTier=1 RootOnly=NO ReqResv=NO OverSubscribe=NO"
    yield "OverTimeLimit=NONE PreemptMode=REQUEUE"
    yield f"State=UP TotalCPUs={cpus} TotalNodes={len(nodes)} SelectTypeParameters=NONE"
    yield f"JobDefaults={NULL}"
    yield "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED"
    yield f"TRES={','.join(tres(cpus, memory, len(nodes), sum(map(_gpus, nodes)))) or NULL}"


def show_config(client: "Client", _: Given, __: list[str]) -> int:
    """Print those of Slurm's settings that have a counterpart, which are also those that tools read."""
    site = client.slurm_names()
    settings = {
        "AccountingStorageEnforce": "associations,limits,qos",
        "AccountingStorageTRES": "cpu,mem,node,billing,gres/gpu",
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStoreFlags": "job_comment,job_script",
        "ClusterName": site.cluster_name,
        **({"DefMemPerCPU": site.def_mem_per_cpu} if site.def_mem_per_cpu else {"DefMemPerNode": "UNLIMITED"}),
        "DependencyParameters": "kill_invalid_depend",
        "EnforcePartLimits": "ALL",
        "GresTypes": "gpu",
        "JobDefaults": f"DefMemPerGPU={site.def_mem_per_gpu}" if site.def_mem_per_gpu else NULL,
        "JobFileAppend": 1,
        "JobRequeue": 1,
        "MaxArraySize": site.max_array_size,
        "MaxMemPerNode": "UNLIMITED",
        "MinJobAge": f"{MIN_JOB_AGE} sec",
        "PreemptMode": "REQUEUE",
        "PriorityType": "priority/multifactor",
        "PrivateData": "none",
        "SchedulerType": "sched/backfill",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SlurmctldHost[0]": _host(client),
        "SLURM_VERSION": VERSION,
    }
    print(f"Configuration data as of {moment(int(time.time()))}")
    print(*(f"{name:<23} = {value}" for name, value in settings.items()), sep="\n")
    print(f"\nSlurmctld(primary) at {_host(client)} is UP")
    return 0


def show_licenses(_: "Client", given: Given, __: list[str]) -> int:
    say(given, "No licenses configured in Slurm.")
    return 0


def ping(client: "Client", _: Given, __: list[str]) -> int:
    try:
        client.me()
    except UnreachableError:
        print(f"Slurmctld(primary) at {_host(client)} is DOWN")
        raise
    print(f"Slurmctld(primary) at {_host(client)} is UP")
    return 0


def _host(client: "Client") -> str:
    return re.sub(r"^\w+://(?:[^/]*@)?(\[[^]]*\]|[^/:]*).*", r"\1", client.credentials.url)
