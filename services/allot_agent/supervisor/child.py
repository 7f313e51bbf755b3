"""Turns the supervisor's child into the job: it enters its cgroup, account and folder, and executes its program."""

import gc
import json
import os
import pwd

from allot_agent.supervisor import errands, files, variables
from allot_agent.supervisor.fence import Lease
from allot_agent.supervisor.layout import workdir_of
from allot_agent.supervisor.linux import accounts, container
from allot_agent.supervisor.linux.cgroup import Cgroup

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from allot_agent.supervisor.files import Record

REPLACED, NODE_FAULT, CANNOT_RUN, NOT_FOUND = 124, 125, 126, 127


class LaunchError(Exception):
    """The job's program cannot be started. The message is for its owner, and the exit code says who is to blame."""

    def __init__(self, message: str, exit_code: int = CANNOT_RUN) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def warm_up() -> None:
    """Does beforehand what is slow the first time, and again after a fork, when each page is copied on first use."""
    os.get_exec_path()  # It imports a module, which a job's account may be unable to read.
    json.loads(json.dumps(files.stamp()).encode())
    Cgroup("unused").processes_allowed(1)
    try:
        account = pwd.getpwuid(os.geteuid())
        with accounts.files_opened_as(account):
            os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        pass
    gc.freeze()


def exec_job(folder: str, output: int, error_pipe: int, variables_file: int) -> "NoReturn":
    """Replaces the supervisor's child with the job. What keeps the program from starting is written to `error_pipe`."""
    try:
        launch = files.read(f"{folder}/{files.LAUNCH}")
        assert launch is not None
        if not container.is_by_an_engine(launch):
            _enter_cgroup(launch)
        account = find_account(launch["account"])
        make_own_folder(launch["job_dir"], account, "--jobs-dir")
        _take_lease(launch, account)
        if launch["prepares"]:
            errands.become("prepare", folder, error_pipe, variables_file)
        if launch["runner"]:
            errands.become(launch["runner"]["errand"], folder, error_pipe, variables_file)
        switch_to(account, output)
        make_folders(launch)
        enter_workdir(launch)
        given = variables.read(variables_file) or {"inherited": {}, "env": {}}
        execute(
            launch["command"], identity_of(account) | variables.environment(launch, given["inherited"]) | given["env"]
        )
    except Exception as error:
        report_launch_error(error, error_pipe)
    finally:
        os._exit(CANNOT_RUN)


def _enter_cgroup(launch: "Record") -> None:
    cgroup, denied = Cgroup(launch["cgroup"]), launch["denied_devices"]
    try:
        if denied:
            cgroup.deny_devices(denied)
        if not cgroup.enter() and denied:
            raise OSError("its cgroup cannot be entered")
    except OSError as error:
        raise LaunchError(f"it cannot be kept from the other GPUs ({error.strerror or error})", NODE_FAULT) from None


def _take_lease(launch: "Record", account: pwd.struct_passwd) -> None:
    accounts.join_groups_of(account)
    try:
        with accounts.files_opened_as(account):
            is_current = Lease(launch).take()
    except OSError as error:
        raise LaunchError(
            f"it cannot read {error.filename!r} ({error.strerror}); check that storage", NODE_FAULT
        ) from None
    if not is_current:
        raise LaunchError("a later attempt has replaced it", REPLACED)


def report_launch_error(error: Exception, error_pipe: int) -> "NoReturn":
    """Tells the supervisor why the program could not be started, and exits."""
    try:
        os.write(error_pipe, str(error).encode(errors="replace")[:2000] or b"?")
    finally:
        os._exit(error.exit_code if isinstance(error, LaunchError) else CANNOT_RUN)


def identity_of(account: pwd.struct_passwd) -> dict[str, str]:
    return {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}


def find_account(name: str | None) -> pwd.struct_passwd:
    if name is None:
        raise LaunchError("its owner is mapped to no Unix account; an admin maps one with `allot users set`")
    try:
        account = pwd.getpwnam(name)
    except KeyError:
        raise LaunchError(f"there is no Unix account {name!r} there; create it, or map the owner to another") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise LaunchError(f"the agent is not root, so it cannot run a job as {name!r}; run the agent as root")
    return account


def make_own_folder(path: str, account: pwd.struct_passwd, option: str) -> None:
    """Makes a folder for an account.

    Root touches only this folder, whose parent no job can write to, and the owner makes what is inside.
    """
    mask = os.umask(0o066)
    try:
        os.makedirs(path, 0o700, exist_ok=True)
        if os.geteuid() == 0:
            os.chown(path, account.pw_uid, account.pw_gid, follow_symlinks=False)
    except OSError as error:
        message = f"the agent cannot make {path!r} ({error.strerror}); check its {option}"
        raise LaunchError(message, NODE_FAULT) from None
    finally:
        os.umask(mask)


def switch_to(account: pwd.struct_passwd, output: int) -> None:
    """Takes on the account's identity for good, and makes it the owner of the output pipe."""
    if os.geteuid() == 0:
        os.fchown(output, account.pw_uid, account.pw_gid)  # Else the job could not open /dev/stdout.
        os.initgroups(account.pw_name, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    os.umask(0o022)


def make_folders(launch: "Record") -> None:
    """Makes the job's folders and launcher files. Call it as the owner, so that the owner's own rights decide."""
    try:
        os.makedirs(launch["env"]["ALLOT_CHECKPOINT_DIR"], exist_ok=True)
        if not launch["workdir"]:
            os.makedirs(workdir_of(launch), exist_ok=True)
        for path, text in launch["files"].items():
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # Replicas that share the folder may write the same file at once.
            with open(draft := f"{path}.{launch['replica'][2]}.new", "wb") as file:
                file.write(text.encode())
            os.replace(draft, path)
    except OSError as error:
        message = f"its account cannot write in {launch['job_dir']!r} ({error.strerror}); check the agent's --jobs-dir"
        raise LaunchError(message) from None


def enter_workdir(launch: "Record") -> None:
    """Enters the job's working folder. Call it as the owner, so that the owner's own rights decide."""
    try:
        os.chdir(workdir := workdir_of(launch))
    except OSError as error:
        remedy = "name one that the nodes share with --workdir, or use --scratch"
        raise LaunchError(f"cannot enter the folder {workdir[:200]!r} ({error.strerror}); {remedy}") from None


def execute(command: list[str], environment: dict[str, str]) -> "NoReturn":
    program = repr(command[0][:200])
    if mask := environment.pop("ALLOT_UMASK", None):
        os.umask(int(mask, 8))
    try:
        os.execvpe(command[0], command, environment)
    except FileNotFoundError:
        if os.path.exists(command[0]) and "/" in command[0]:
            raise LaunchError(f"the interpreter of {program} was not found; check its #! line", NOT_FOUND) from None
        remedy = "check the path" if "/" in command[0] else "give its full path, or set PATH in the job's env"
        if " " in command[0]:
            remedy = "give each argument by itself, or use sh -c"
        raise LaunchError(f"the program {program} was not found; {remedy}", NOT_FOUND) from None
    except OSError as error:
        raise LaunchError(f"the program {program} cannot be run ({error.strerror}); check the file") from None
