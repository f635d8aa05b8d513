"""Which of how many processes this is, and how many of them share this machine."""

import contextlib
import os
import re
import sys
from typing import Any, NamedTuple

import psutil

from packfmt.base.errors import UsageError, whole_number

_SLURM_SPECIAL_STEPS = 0xFFFFFFF0  # from here on: a batch script, or the shell that salloc opens


class LocalRanks(NamedTuple):
    """How many ranks, this one included, draw on the same memory and on the same CPUs."""

    memory: int
    cpus: int


def find_world_size(world_size: int | None) -> int:
    if world_size is None:
        return _from_launcher()[1] or 1
    return whole_number("world_size", world_size)


def find_rank(rank: int | None, world_size: int | None) -> int:
    """Fill in what is not given from torch.distributed, then torchrun's variables, then Slurm's."""
    if rank is None:
        rank = 0 if world_size == 1 else _from_launcher()[0]
    world_size = find_world_size(world_size)
    if rank is None and world_size > 1:
        raise UsageError(
            f"world_size is {world_size}, but this process's rank is unknown. Give `rank`, or use torchrun."
        )
    rank = whole_number("rank", rank or 0, 0)
    if rank >= world_size:
        raise UsageError(f"rank must be below world_size, and {rank} is not below {world_size}. Give both.")
    return rank


def check_rank(rank: int | None, world_size: int | None) -> None:
    """A launcher such as Lightning may tell the rank only once training starts, after the loader is made."""
    if rank is None and _number("WORLD_SIZE") and _from_launcher()[0] is None:
        find_world_size(world_size)
    else:
        find_rank(rank, world_size)


def local_ranks(world_size: int) -> LocalRanks:
    """`world_size` is the loader's own, which is 1 where every rank reads all of a validation set."""
    if count := _number("LOCAL_WORLD_SIZE"):
        return LocalRanks(count, count)
    world_size = max(world_size, find_world_size(None))
    if world_size == 1:
        return LocalRanks(1, 1)
    if world_size <= (_from_slurm()[1] or 0):
        # Such as "4(x2),3": the first is the largest.
        count = int(re.split(r"\D", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))[0] or 1)
        return LocalRanks(count, 1 if "SLURM_CPUS_PER_TASK" in os.environ else count)
    related = _among_related_processes()
    return LocalRanks(min(related.memory, world_size), min(related.cpus, world_size))


def _among_related_processes() -> LocalRanks:
    """Some launchers do not tell. mp.spawn and mpirun start ranks side by side; Lightning's first starts the rest."""
    own = psutil.Process()
    parent = own.parent()
    command, cpus = _command_of(own), _cpus_of(own)
    siblings = [process for process in parent.children() if process != own] if parent else []
    alike = with_our_cpus = 1
    for process in siblings:
        with contextlib.suppress(psutil.Error):  # it has ended, or is another user's
            if _command_of(process) == command:
                alike += 1
                if _cpus_of(process) & cpus:
                    with_our_cpus += 1
    local_rank = _number("LOCAL_RANK")
    if local_rank is not None:
        numbered = 1 + max([local_rank] + [_local_rank_of(process) for process in siblings + own.children()])
        if numbered > alike:
            return LocalRanks(numbered, numbered)
    return LocalRanks(alike, with_our_cpus)


def _command_of(process: psutil.Process) -> str:
    """Without its numbers, which differ between ranks."""
    return re.sub(r"\d+", "", " ".join(process.cmdline()))


def _cpus_of(process: psutil.Process) -> set[int]:
    return set(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else {0}


def _local_rank_of(process: psutil.Process) -> int:
    """0 for a process that is no rank of this job."""
    with contextlib.suppress(psutil.Error, KeyError, ValueError):
        variables = process.environ()
        if variables.get("MASTER_PORT") == os.environ.get("MASTER_PORT"):
            return int(variables["LOCAL_RANK"])
    return 0


def process_group() -> Any:
    """torch.distributed, if it has a process group. It is never imported here."""
    distributed = sys.modules.get("torch.distributed")
    is_imported = hasattr(distributed, "is_initialized")  # a thread may fork in the middle of the import
    return distributed if distributed and is_imported and distributed.is_initialized() else None


def _from_launcher() -> tuple[int | None, int | None]:
    if distributed := process_group():
        return distributed.get_rank(), distributed.get_world_size()
    world_size = _number("WORLD_SIZE")
    if not world_size:
        return _from_slurm()
    if "RANK" in os.environ or _number("NODE_RANK"):
        return _number("RANK"), world_size
    # Lightning sets no RANK. On the first node the local rank is the same, and the first process has none yet.
    local_rank = _number("LOCAL_RANK")
    return (_number("NODE_RANK") if local_rank is None else local_rank), world_size


def _from_slurm() -> tuple[int | None, int | None]:
    if "SLURM_PROCID" not in os.environ or _is_slurm_shell():
        return None, None
    return _number("SLURM_PROCID"), _number("SLURM_STEP_NUM_TASKS") or _number("SLURM_NTASKS")


def _is_slurm_shell() -> bool:
    """A batch script and an interactive shell have a task's variables too, but are one process until they call srun."""
    step = os.environ.get("SLURM_STEP_ID", os.environ.get("SLURM_STEPID"))
    if step is None:
        return "SLURMD_NODENAME" in os.environ
    if not step.isdecimal() or int(step) >= _SLURM_SPECIAL_STEPS:
        return True
    # Tasks that are started from `srun --pty bash` inherit its variable, but not its terminal.
    return "SLURM_PTY_PORT" in os.environ and psutil.Process().terminal() is not None


def _number(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text or text == "-1":  # some launchers' way to say "not distributed"
        return None
    if not text.isdecimal():
        raise UsageError(f"The environment variable {name} is {text!r}. Set it to a whole number, or unset it.")
    return int(text)
