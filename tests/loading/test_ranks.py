"""Finding the rank, and sharing the machine, under each launcher."""

import json
import os
import pty

import pytest
from helpers import number_pack, run_python

import packfmt
from packfmt.loading.buffer import budget

SRUN = {"SLURM_PROCID": "2", "SLURM_NTASKS": "4", "SLURM_STEP_ID": "0", "SLURMD_NODENAME": "node"}


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return number_pack(tmp_path_factory.mktemp("ranks") / "p", 96)


def set_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "2", "WORLD_SIZE": "4"}, (2, 4)),
        ({"NODE_RANK": "0", "WORLD_SIZE": "16"}, (0, 16)),
        ({"NODE_RANK": "0", "LOCAL_RANK": "3", "WORLD_SIZE": "16"}, (3, 16)),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "3"}, (1, 3)),
        ({**SRUN, "SLURM_JOB_NAME": "bash"}, (2, 4)),
        ({**SRUN, "SLURM_JOB_NAME": "interactive"}, (2, 4)),
        ({**SRUN, "SLURM_PROCID": "0", "SLURM_STEP_ID": "4294967290"}, (0, 1)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "3", "SLURMD_NODENAME": "node"}, (0, 1)),
        ({"RANK": "5", "WORLD_SIZE": "6", "SLURM_PROCID": "1", "SLURM_NTASKS": "3"}, (5, 6)),
    ],
)
def test_ranks_come_from_the_launcher(numbers, monkeypatch, variables, expected):
    loader = packfmt.Loader(numbers, 1)
    set_variables(monkeypatch, variables)
    assert (loader.rank, loader.world_size) == expected
    assert len(packfmt.Loader(numbers, 1, world_size=1)) == 96


def test_a_slurm_shell_is_one_process_and_the_tasks_that_it_starts_are_ranks(numbers):
    script = "import os, sys, packfmt\nif sys.argv[2:]: os.open(sys.argv[2], os.O_RDWR)\n"
    script += "print(packfmt.Loader(sys.argv[1], 1).world_size)"
    options = {"env": {**os.environ, **SRUN, "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"}, "start_new_session": True}
    terminal = pty.openpty()
    try:
        assert run_python("-c", script, numbers.path, os.ttyname(terminal[1]), **options).strip() == "1"
    finally:
        list(map(os.close, terminal))
    assert run_python("-c", script, numbers.path, **options).strip() == "4"


def test_a_loader_can_be_made_before_its_rank_is_known(numbers, monkeypatch):
    set_variables(monkeypatch, {"NODE_RANK": "1", "WORLD_SIZE": "16"})
    loader = packfmt.Loader(numbers, 2)
    assert len(loader) == 3
    with pytest.raises(packfmt.UsageError, match="rank is unknown"):
        next(iter(loader))
    monkeypatch.setenv("RANK", "9")
    assert len(list(loader)) == 3


@pytest.mark.parametrize(
    ("variables", "threads", "sharing_memory"),
    [
        ({"RANK": "0", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}, 4, 4),
        ({"RANK": "0", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4", "SLURM_CPUS_PER_TASK": "16"}, 4, 4),
        ({**SRUN, "SLURM_STEP_TASKS_PER_NODE": "2(x2)"}, 8, 2),
        ({**SRUN, "SLURM_STEP_TASKS_PER_NODE": "2(x2)", "SLURM_CPUS_PER_TASK": "16"}, 16, 2),
    ],
)
def test_a_loader_made_before_the_launch_shares_the_machine(numbers, monkeypatch, variables, threads, sharing_memory):
    monkeypatch.setattr(budget, "usable_cpus", lambda: 16)
    loader = packfmt.Loader(numbers, 2, world_size=1)
    set_variables(monkeypatch, variables)
    list(loader)
    assert loader.threads == threads
    monkeypatch.setattr(budget, "usable_memory", lambda: 1000)
    with pytest.raises(packfmt.UsageError, match=f"on each of {sharing_memory} ranks"):
        list(loader)


SPAWNING = """
import multiprocessing, sys, packfmt
from packfmt.loading.buffer import budget

def rank(number, everyone, threads):
    budget.usable_cpus = lambda: 12
    everyone.wait()
    threads[number] = packfmt.Loader(sys.argv[1], 1, rank=number, world_size=6).threads
    everyone.wait()

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    shared = context.Barrier(3), context.Array("i", 3)
    ranks = [context.Process(target=rank, args=(number, *shared)) for number in range(3)]
    [process.start() for process in ranks], [process.join() for process in ranks]
    print(list(shared[1]))
"""


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_three_spawned_ranks_of_six_share_the_cpus(numbers, tmp_path, method):
    (tmp_path / "spawning.py").write_text(SPAWNING)
    assert json.loads(run_python(tmp_path / "spawning.py", numbers.path, method)) == [4, 4, 4]


STARTING_THE_LAST_RANK = """
import os, subprocess, sys, packfmt
from packfmt.loading.buffer import budget

budget.usable_cpus = lambda: 12
waiting = [sys.executable, "-u", "-c", "print(); input()"]
streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
with subprocess.Popen(waiting, env={**os.environ, "LOCAL_RANK": "2"}, **streams) as last:
    last.stdout.readline()
    print(packfmt.Loader(sys.argv[1], 1).threads)
"""


def test_the_first_rank_counts_those_that_it_started(numbers, monkeypatch):
    """In a process of its own, since pytest's workers look like ranks that were started side by side."""
    set_variables(monkeypatch, {"NODE_RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "6"})
    assert int(run_python("-c", STARTING_THE_LAST_RANK, numbers.path)) == 4
