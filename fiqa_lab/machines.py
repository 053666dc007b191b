"""Where this process stands among those of a run: on one machine, on several, or under SLURM."""

import os
from collections.abc import Sequence
from typing import Any

from fiqa_lab.errors import UserError


def is_a_task() -> bool:
    """Whether srun has started several copies of this command."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def settle(trainer: Any) -> None:
    """Gives Lightning this process's rank before any Trainer exists, so that only one writes.

    Lightning's own reading of SLURM is switched off. It refuses ``--ntasks``, and starts no
    further process within a single task.
    """
    if "SLURM_JOB_ID" in os.environ:
        if is_a_task():
            _join_tasks(trainer)
        elif trainer["num_nodes"] > 1 and "NODE_RANK" not in os.environ:
            raise UserError("Several nodes need a task for each device: start the command by srun.")
        os.environ["SLURM_JOB_NAME"] = "interactive"
    if trainer["num_nodes"] == 1:
        for name in ("NODE_RANK", "GROUP_RANK"):  # left by a cluster that runs separate jobs
            os.environ.pop(name, None)
        return
    if not (node := os.environ.get("NODE_RANK", os.environ.get("GROUP_RANK"))):
        raise UserError(
            "With trainer.num_nodes, run the command on each node with MASTER_ADDR, MASTER_PORT "
            "and NODE_RANK set."
        )
    if int(node):
        from pytorch_lightning.utilities import rank_zero_only

        # The Trainer sets the exact rank. Until then, it matters only that it is not 0.
        rank_zero_only.rank = int(node)  # type: ignore[attr-defined]


def _join_tasks(trainer: Any) -> None:
    """Each task is one process of DDP, on one device."""
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    tasks, nodes = (int(os.environ[f"SLURM_STEP_NUM_{what}"]) for what in ("TASKS", "NODES"))
    spread = os.environ["SLURM_STEP_TASKS_PER_NODE"]  # as in 4(x2), or 3,1
    if "," in spread:
        raise UserError(
            f"The nodes have unequal numbers of tasks ({spread}). Use --ntasks-per-node."
        )
    for key, count in (("devices", tasks // nodes), ("num_nodes", nodes)):
        asked = (
            len(value) if isinstance(value := trainer[key], Sequence) and value != "auto" else value
        )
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
    os.environ["LOCAL_RANK"] = os.environ["SLURM_LOCALID"]
