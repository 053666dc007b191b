"""Where this process stands among those of a run: on one machine, on several, or under SLURM."""

import os
import sys
from typing import Any

from fiqa_lab.errors import UserError

#: Set by torchrun, Kubeflow, LSF and MPI, which Lightning reads by itself.
OTHER_LAUNCHERS = {"RANK", "JSM_NAMESPACE_RANK", "OMPI_COMM_WORLD_RANK"}


def is_a_task() -> bool:
    """Whether srun has started several copies of this command."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def is_first_task() -> bool:
    return os.environ.get("SLURM_PROCID", "0") == "0"


def settle(trainer: Any) -> None:
    """Fits the Trainer's settings to this machine: this process's rank, and its device."""
    _settle_rank(trainer)
    _settle_device(trainer)


def _settle_device(trainer: Any) -> None:
    """Passes over a GPU that cannot be used. The first process of each node says why."""
    from fiqa_lab import devices  # it imports Lightning, which then reads the rank

    note = devices.choose_accelerator(trainer)
    if note and os.environ.get("LOCAL_RANK", "0") == "0":
        print(note, file=sys.stderr)
    if trainer.get("accelerator") == "cpu":
        devices.keep_off_a_broken_driver()


def _settle_rank(trainer: Any) -> None:
    """Gives Lightning this process's rank before any Trainer exists, so that only one writes.

    Lightning's own reading of SLURM is switched off. It refuses ``--ntasks``, and starts no
    further process within a single task.
    """
    if OTHER_LAUNCHERS & os.environ.keys():
        return
    if "SLURM_JOB_ID" in os.environ:
        os.environ["SLURM_JOB_NAME"] = "interactive"
        if is_a_task():
            _join_tasks(trainer)
    if trainer["num_nodes"] == 1:
        os.environ.pop("NODE_RANK", None)  # left by a cluster that runs separate jobs
        return
    if not (node := os.environ.get("NODE_RANK")):
        raise UserError(
            "With trainer.num_nodes, start the command by srun on that many nodes, or on each node "
            "with MASTER_ADDR, MASTER_PORT and NODE_RANK set."
        )
    if int(node):
        from pytorch_lightning.utilities import rank_zero_only

        # The Trainer sets the exact rank. Until then, it matters only that it is not 0.
        rank_zero_only.rank = int(node)  # type: ignore[attr-defined]


def _join_tasks(trainer: Any) -> None:
    """Each task is one process of DDP. A task that has a node to itself may start more."""
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    tasks, nodes = (int(os.environ[f"SLURM_STEP_NUM_{what}"]) for what in ("TASKS", "NODES"))
    if "," in (spread := os.environ["SLURM_STEP_TASKS_PER_NODE"]):  # 3,1 and not 2(x2)
        raise UserError(f"The nodes have unequal tasks ({spread}). Use --ntasks-per-node.")
    counts = {"num_nodes": nodes}
    if tasks > nodes or trainer["devices"] == 1:
        counts["devices"] = tasks // nodes
        os.environ["LOCAL_RANK"] = os.environ["SLURM_LOCALID"]
    for key, count in counts.items():
        value = trainer[key]
        asked = value if isinstance(value, int | str) else len(value)
        if asked not in (1, -1, "auto", count):
            raise UserError(
                f"trainer.{key} is {value}, but srun started {tasks} tasks on {nodes} node(s), one "
                f"for each device. Leave trainer.{key} out."
            )
        if asked != count:
            trainer[key] = count
    first = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
    os.environ.setdefault("MASTER_ADDR", first if nodes > 1 else "127.0.0.1")
    # Jobs of an array share a node, and so must not share a port.
    os.environ.setdefault("MASTER_PORT", str(15000 + int(os.environ["SLURM_JOB_ID"]) % 15000))
    os.environ["NODE_RANK"] = os.environ["SLURM_NODEID"]
