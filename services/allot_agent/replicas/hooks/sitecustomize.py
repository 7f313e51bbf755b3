"""Python runs this at its start, since Allot puts this folder on PYTHONPATH.

It imports no library. If the program imports one of the modules below, `allot_launchers` adapts it to the job.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_ADAPTERS = {
    "accelerate.commands.launch": "adapt_accelerate_command",
    "accelerate.state": "adapt_accelerate_state",
    "accelerate.utils.launch": "adapt_accelerate_arguments",
    "deepspeed.launcher.runner": "adapt_deepspeed",
    "jax.distributed": "adapt_jax",
    "lightning.fabric.plugins.environments.lightning": "adapt_lightning",
    "lightning_fabric.plugins.environments.lightning": "adapt_lightning",
}
_HERE = os.path.dirname(__file__)


class _Finder:
    """Lets the other finders find a module, and adapts it once it has been run."""

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        if name not in _ADAPTERS:
            return None
        others = [finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_adapt(module: "ModuleType") -> None:
                run(module)
                if module.__name__ == name:  # An archive's modules share one loader.
                    _adapt(module)

            spec.loader.exec_module = run_and_adapt  # type: ignore[method-assign]
        return spec


def _adapt(module: "ModuleType") -> None:
    """Adapts a launcher's module.

    A version that cannot be adapted stops a gang, whose replicas might otherwise train alone.
    """
    try:
        adapters = sys.modules.get("allot_launchers") or _load("allot_launchers", [_HERE])
        getattr(adapters, _ADAPTERS[module.__name__])(module)
    except AttributeError as error:
        notice = f"Allot does not know this version of {module.__name__} ({error})"
        if os.environ.get("PET_NNODES", "1") != "1":
            sys.exit(f"allot: {notice}; unset PYTHONPATH in the job, and give the launcher the gang by its flags")
        print(f"[allot: {notice}, and leaves it as it is]", file=sys.stderr)


def _load(name: str, folders: "list[str]") -> "ModuleType | None":
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec(name, folders)
    if not spec or not spec.loader:
        return None
    from importlib.util import module_from_spec

    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _correct_inherited_rank() -> None:
    """Corrects the RANK of Lightning's workers.

    They inherit their parent's, so on replica 0 each would take itself for the first.
    """
    env = os.environ
    is_worker = "PL_TRAINER_NUM_NODES" in env and "WORLD_SIZE" in env and env.get("LOCAL_RANK", "0") not in ("0", "-1")
    if is_worker and env.get("RANK", "") == env.get("NODE_RANK") and "TORCHELASTIC_RUN_ID" not in env:
        per_replica = int(env["WORLD_SIZE"]) // int(env["PL_TRAINER_NUM_NODES"])
        env["RANK"] = str(int(env["NODE_RANK"]) * per_replica + int(env["LOCAL_RANK"]))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    _correct_inherited_rank()
    if "ALLOT_OVERLAY" in os.environ:
        _load("allot_renaming", [_HERE])
    # The one that this file hides still runs. A job that was sent from a job has both jobs' folders on its path.
    _load("sitecustomize", [folder for folder in sys.path if not folder.endswith("/.allot-hooks")])
