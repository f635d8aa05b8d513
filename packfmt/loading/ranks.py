"""Which of how many processes this is."""

import os
import sys

from packfmt.base.errors import UsageError, whole_number


def find_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Fill in what is not given from torch.distributed, then torchrun's variables, then Slurm's."""
    if world_size == 1 and rank is None:
        return 0, 1
    found_rank, found_size = _from_launcher() if rank is None or world_size is None else (None, None)
    world_size = whole_number("world_size", (found_size or 1) if world_size is None else world_size)
    if rank is None and found_rank is None and world_size > 1:
        raise UsageError(
            f"world_size is {world_size}, but this process's rank is unknown. Give `rank`, or use torchrun."
        )
    rank = whole_number("rank", (found_rank or 0) if rank is None else rank, 0)
    if rank >= world_size:
        raise UsageError(f"rank must be below world_size, and {rank} is not below {world_size}. Give both.")
    return rank, world_size


def local_ranks() -> int:
    """How many ranks share this machine's CPUs and memory."""
    if count := _number("LOCAL_WORLD_SIZE"):
        return count
    if _from_slurm() != (None, None):
        # Such as "4(x2),3": the first is the largest.
        return int(os.environ.get("SLURM_STEP_TASKS_PER_NODE", "1").split("(")[0].split(",")[0] or 1)
    return 1


def _from_launcher() -> tuple[int | None, int | None]:
    distributed = sys.modules.get("torch.distributed")  # never imported here
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    if world_size := _number("WORLD_SIZE"):
        # Lightning sets no RANK. On the first node, the local rank is the same.
        return _number("RANK" if "RANK" in os.environ or _number("NODE_RANK") else "LOCAL_RANK"), world_size
    return _from_slurm()


def _from_slurm() -> tuple[int | None, int | None]:
    # A batch script has these variables too, but is one process until it calls srun.
    in_batch_script = "SLURMD_NODENAME" in os.environ and not {"SLURM_STEP_ID", "SLURM_STEPID"} & set(os.environ)
    if (
        in_batch_script
        or "SLURM_PROCID" not in os.environ
        or os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    ):
        return None, None
    return _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text or text == "-1":  # some launchers' way to say "not distributed"
        return None
    if not text.isdecimal():
        raise UsageError(f"The environment variable {name} is {text!r}. Set it to a whole number, or unset it.")
    return int(text)
