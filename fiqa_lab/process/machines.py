"""Finds this process's place in a run that uses several devices or several machines.

Such a run has one process for each device. PyTorch Lightning makes them work together, by
distributed data parallel (DDP). A process's *rank* is its number, and only rank 0 writes results.
On a SLURM cluster, the program ``srun`` starts the processes, and calls each a *task*, and each
machine a *node*.

The argument ``trainer`` is always the dictionary of arguments for Lightning's Trainer. Lightning
learns each process's place from environment variables, such as ``NODE_RANK`` (the machine's number)
and ``LOCAL_RANK`` (the process's number on that machine).
"""

import ctypes
import os
import sys
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from fiqa_lab.errors import UserError
from fiqa_lab.process.libraries import is_lightning_imported, is_torch_imported

#: Variables that show that torchrun, Kubeflow, LSF or MPI started us. Lightning handles those.
OTHER_LAUNCHERS = {"RANK", "JSM_NAMESPACE_RANK", "OMPI_COMM_WORLD_RANK"}
#: The variables from which Lightning reads a process's rank as it is imported.
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")
#: The files through which PyTorch finds and uses a GPU on Linux.
NVIDIA_LIBRARIES = ("libnvidia-ml.so.1", "libcuda.so.1")
AMD_DRIVER = "/dev/kfd"
#: A SLURM job's processes meet on one of these ports.
PORTS = range(15000, 30000)


def is_one_of_several_tasks() -> bool:
    """Returns whether this process is one of several that ``srun`` started together."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def is_first_task() -> bool:
    """Returns whether this is the first of SLURM's tasks, or is not under SLURM at all."""
    return os.environ.get("SLURM_PROCID", "0") == "0"


def is_main_process() -> bool:
    """Returns whether this is the only process, or the first of several.

    In a distributed run every process runs the whole command, but only the first may write files.
    """
    if not is_lightning_imported() and not _is_given_a_later_rank():
        return True
    from pytorch_lightning.utilities import rank_zero_only

    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def _is_given_a_later_rank() -> bool:
    return any(os.environ.get(name, "0") != "0" for name in RANK_VARIABLES)


def is_single_process(trainer: Mapping[str, Any]) -> bool:
    """Returns whether the run is sure to have just this process, whichever device it uses."""
    asks_for_one = trainer["devices"] == trainer["num_nodes"] == 1 and trainer["strategy"] == "auto"
    was_launched = bool(OTHER_LAUNCHERS & os.environ.keys()) or _is_given_a_later_rank()
    return asks_for_one and not was_launched


def asks_for_one_device(trainer: Mapping[str, Any]) -> bool:
    """Returns whether the settings ask for one process on one device, which may be a named GPU."""
    devices = trainer["devices"]
    count = len(devices) if isinstance(devices, list) else devices
    return count == trainer["num_nodes"] == 1 and trainer["strategy"] == "auto"


def may_stay_on_cpu(trainer: Mapping[str, Any]) -> bool:
    """Returns whether the settings ask for neither a GPU nor several processes."""
    return is_single_process(trainer) and trainer["accelerator"] in ("auto", "cpu")


def is_one_cpu_process(trainer: Mapping[str, Any]) -> bool:
    """Returns whether a run with these settings would use a single process, and no GPU."""
    on_cpu = trainer["accelerator"] == "cpu" or (
        trainer["accelerator"] == "auto" and not _has_gpu()
    )
    return on_cpu and trainer["devices"] == trainer["num_nodes"] == 1


def _has_gpu() -> bool:
    if not is_torch_imported() and not _may_have_a_gpu():
        return False
    import torch  # not earlier: a small job does without it

    return torch.cuda.is_available() or torch.backends.mps.is_available()


def fit_trainer_to_machine(trainer: MutableMapping[str, Any], lazily: bool = False) -> None:
    """Tells Lightning this process's rank, and fits the Trainer's settings to this machine.

    It changes ``trainer`` and the environment, and must be called before Lightning is imported.

    Args:
        lazily: Whether to skip the search for a GPU, which takes seconds, unless the settings ask
            for one. The caller must then call ``choose_device`` before it makes a Trainer.
    """
    _set_rank(trainer)
    if not (lazily and may_stay_on_cpu(trainer)):
        choose_device(trainer)


def choose_device(trainer: MutableMapping[str, Any]) -> None:
    """Switches to the CPU if the GPU cannot be used. The first process of each node says why."""
    # Not earlier: this imports PyTorch, and may import Lightning, which reads the rank.
    if has_nothing_to_choose(trainer):
        return
    from fiqa_lab.process import devices

    note = devices.choose_accelerator(trainer)
    if note and os.environ.get("LOCAL_RANK", "0") == "0":
        print(note, file=sys.stderr)
    if trainer.get("accelerator") == "cpu":
        # Even a run on the CPU would try to start CUDA, and crash if the GPU's driver is broken.
        devices.keep_off_a_broken_driver()


def has_nothing_to_choose(trainer: Mapping[str, Any]) -> bool:
    """Returns whether the CPU is plainly the only device, so that PyTorch need not be started."""
    return not is_torch_imported() and may_stay_on_cpu(trainer) and not _may_have_a_gpu()


def _may_have_a_gpu() -> bool:
    """Returns ``False`` only on Linux without the driver of NVIDIA's or AMD's cards."""
    if sys.platform != "linux" or os.path.exists(AMD_DRIVER):
        return True
    for library in NVIDIA_LIBRARIES:
        with suppress(OSError):
            ctypes.CDLL(library)
            return True
    return False


def _set_rank(trainer: MutableMapping[str, Any]) -> None:
    """Tells Lightning this process's rank before any Trainer exists.

    Otherwise every process would take itself for rank 0 until then, and write the same files.

    Lightning's own support for SLURM refuses ``srun --ntasks``, and cannot start further processes
    from within a single task. So it is switched off, and ``_join_tasks`` does that work.
    """
    if OTHER_LAUNCHERS & os.environ.keys():
        return
    if "SLURM_JOB_ID" in os.environ:
        os.environ["SLURM_JOB_NAME"] = "interactive"  # by this name, Lightning ignores SLURM
        if is_one_of_several_tasks():
            _join_tasks(trainer)
    if trainer["num_nodes"] == 1:
        # A cluster may set NODE_RANK even if each machine runs a separate job. Here it must not
        # count, as a run on one machine has only node 0.
        os.environ.pop("NODE_RANK", None)
        return
    node = os.environ.get("NODE_RANK")
    if not node:
        raise UserError(
            "With trainer.num_nodes, start the command by srun on that many nodes, or on each node "
            "with MASTER_ADDR, MASTER_PORT and NODE_RANK set."
        )
    if int(node) != 0:
        from pytorch_lightning.utilities import rank_zero_only

        # The Trainer sets the exact rank. Until then, it matters only that it is not 0.
        rank_zero_only.rank = int(node)  # type: ignore[attr-defined]


def _join_tasks(trainer: MutableMapping[str, Any]) -> None:
    """Makes the tasks that ``srun`` started into the processes of one DDP run.

    It translates SLURM's environment variables into Lightning's, and sets ``num_nodes`` and
    ``devices`` to match. Usually each task drives one device, so 8 tasks on 2 nodes give
    ``num_nodes=2`` and ``devices=4``. But with one task on each node, ``devices`` is left as the
    user set it, and Lightning starts a process for each of those devices.

    Raises:
        UserError: If the nodes have unequal numbers of tasks, or the user's settings contradict
            what ``srun`` started.
    """
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    tasks = int(os.environ["SLURM_STEP_NUM_TASKS"])
    nodes = int(os.environ["SLURM_STEP_NUM_NODES"])
    spread = os.environ["SLURM_STEP_TASKS_PER_NODE"]
    if "," in spread:  # SLURM writes unequal counts as "3,1", and equal ones as "2(x2)"
        raise UserError(f"The nodes have unequal tasks ({spread}). Use --ntasks-per-node.")
    counts = {"num_nodes": nodes}
    if tasks > nodes or trainer["devices"] == 1:  # each task drives one device
        counts["devices"] = tasks // nodes
        os.environ["LOCAL_RANK"] = os.environ["SLURM_LOCALID"]
    for key, count in counts.items():
        value = trainer[key]
        asked = value if isinstance(value, int | str) else len(value)
        # 1 is the default, -1 means all devices, and "auto" means any. None contradicts ``count``.
        if asked not in (1, -1, "auto", count):
            raise UserError(
                f"trainer.{key} is {value}, but srun started {tasks} tasks on {nodes} node(s), one "
                f"for each device. Leave trainer.{key} out."
            )
        if asked != count:
            trainer[key] = count
    first_node = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
    os.environ.setdefault("MASTER_ADDR", first_node if nodes > 1 else "127.0.0.1")
    # Several jobs may share a node, so each takes a port by its own number.
    port = PORTS[int(os.environ["SLURM_JOB_ID"]) % len(PORTS)]
    os.environ.setdefault("MASTER_PORT", str(port))
    os.environ["NODE_RANK"] = os.environ["SLURM_NODEID"]
