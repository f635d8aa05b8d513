"""Real torchrun, Lightning, Accelerate, the Hugging Face Trainer and torchdata."""

import json
from itertools import islice

import accelerate
import lightning
import numpy as np
import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from helpers import REPOSITORY, number_pack, run_python, torchrun
from torchdata.stateful_dataloader import StatefulDataLoader

import packfmt.torch
from packfmt.base.machine import usable_cpus


def test_every_reader_under_ddp(photo_pack):
    pytest.importorskip("nvidia.dali")
    ranks = json.loads(
        run_python(*torchrun(3), REPOSITORY / "tests/support/scripts/ddp_script.py", photo_pack.path).splitlines()[-1]
    )
    assert len(ranks[0]) == 6
    for shares in zip(*ranks, strict=True):
        assert [len(list(filter(None, batches))) for batches in shares] == [3, 3, 3]
        assert sorted(index for batches in shares for batch in batches for index in batch) == list(range(49))


@pytest.mark.parametrize(
    ("launcher", "framework"), [([], "lightning"), (torchrun(2), "accelerate"), (torchrun(2), "trainer")]
)
@pytest.mark.slow
def test_two_ranks_train_validate_exactly_and_resume_in_mid_epoch(photo_pack, tmp_path, launcher, framework):
    script = REPOSITORY / f"tests/support/frameworks/with_{framework}.py"
    run_python(*launcher, script, photo_pack.path, tmp_path, cwd=tmp_path)
    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]
    epochs = [[n for rank in ranks for indices, *_ in rank["steps"][at : at + 5] for n in indices] for at in (0, 5)]
    assert (list(map(sorted, epochs)), epochs[0] != epochs[1]) == ([list(range(39))] * 2, True)
    for rank in ranks:
        assert list(map(sorted, rank["validated"])) == [list(range(21))] * 2
        assert rank["resumed"] == [rank["steps"][7:]] * len(rank["resumed"])
        assert rank["threads"] == max(usable_cpus() // 2, 1)


def test_skipping_batches_reads_none_of_them(photo_pack):
    accelerate.PartialState(cpu=True)
    with packfmt.torch.Loader(photo_pack, 8, shuffle=False, transform=lambda s, _: seen.append(1) or s) as loader:
        seen = []
        rest = accelerate.skip_first_batches(loader, 6)
        assert (len(rest), [batch["index"].tolist() for batch in rest]) == (2, [[*range(48, 56)], [*range(56, 60)]])
        assert (len(seen), loader.state_dict()["epoch"]) == (12, 1)


def test_skipping_a_whole_epoch_leads_to_the_next(tmp_path):
    accelerate.PartialState(cpu=True)
    pack = number_pack(tmp_path / "p", 30)
    whole, skipping, restored = (packfmt.torch.Loader(pack, 8, fields=["n"]) for _ in range(3))
    list(whole)
    restored.load_state_dict(whole.state_dict())
    second = [batch["n"].tolist() for batch in whole]
    for loader in (skipping, restored):
        assert list(accelerate.skip_first_batches(loader, 4)) == []
        assert [batch["n"].tolist() for batch in loader] == second


@pytest.mark.parametrize("kind", [packfmt.torch.WindowSampler, packfmt.torch.SkipSampler])
@pytest.mark.parametrize("batched", [False, True])
def test_accelerate_and_a_sampler_never_both_divide_the_records(tmp_path, kind, batched):
    accelerate.PartialState(cpu=True)
    pack = number_pack(tmp_path / "p", 48)

    def prepared(rank, ranks, **how):
        sampler = kind(pack, batch_size=8 if batched else None, **ranks)
        options = {"batch_sampler": sampler} if batched else {"sampler": sampler, "batch_size": 8}
        loader = torch.utils.data.DataLoader(range(48), **options)
        return sampler, prepare_data_loader(loader, num_processes=2, process_index=rank, **how)

    for how in ({}, {"dispatch_batches": True, "put_on_device": True}):
        with pytest.raises(packfmt.UsageError, match="world_size=1"):
            list(prepared(0, {"rank": 0, "world_size": 2}, **how)[1])
    seen = []
    for rank in range(2):
        sampler, loader = prepared(rank, {"world_size": 1})
        for step, batch in enumerate(loader, 1):
            seen += batch.tolist()
            if step < 3:
                with pytest.raises(packfmt.UsageError, match="delivered="):
                    sampler.state_dict()
        assert sampler.state_dict()["epoch"] == 1
    assert sorted(seen) == list(range(48))


def test_a_dataloader_that_accelerate_prepared_keeps_a_restored_place_or_refuses(tmp_path):
    dataset = packfmt.torch.Dataset(number_pack(tmp_path / "p", 200), fields=["n"])
    saved = packfmt.torch.WindowSampler(dataset)
    saved.set_epoch(3)
    list(islice(saved, 80))

    def resumed():
        sampler = packfmt.torch.WindowSampler(dataset, world_size=1)
        loader = accelerate.Accelerator(cpu=True).prepare(torch.utils.data.DataLoader(dataset, 8, sampler=sampler))
        sampler.load_state_dict(saved.state_dict())
        return sampler, loader

    sampler, loader = resumed()
    loader.set_epoch(sampler.epoch)
    assert sum(len(batch["n"]) for batch in loader) == 120
    with pytest.raises(packfmt.UsageError, match=r"set_epoch\(0\) would give up.*prepared loader's set_epoch\(3\)"):
        list(resumed()[1])
    saved.set_epoch(1)
    with pytest.raises(packfmt.UsageError, match=r"prepared loader's set_epoch\(1\)"):
        list(resumed()[1])


class Wrapper(torch.utils.data.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return (batch["n"] for batch in self.make())


@pytest.mark.parametrize("dispatches", [False, True])
def test_accelerate_and_a_wrapped_loader_never_both_divide_the_records(tmp_path, dispatches):
    accelerate.PartialState(cpu=True)
    pack = number_pack(tmp_path / "p", 48)

    def numbers(process, **ranks):
        wrapper = Wrapper(lambda: packfmt.torch.Loader(pack, 8, fields=["n"], **ranks))
        how = {"dispatch_batches": dispatches, "put_on_device": dispatches, "process_index": process}
        loader = prepare_data_loader(torch.utils.data.DataLoader(wrapper), num_processes=2, **how)
        return torch.cat(list(loader)).ravel().tolist()

    with pytest.raises(packfmt.UsageError, match="world_size=1"):
        numbers(0, rank=0, world_size=2)
    if not dispatches:
        assert sorted(numbers(0, world_size=1) + numbers(1, world_size=1)) == list(range(48))


def test_workers_never_repeat_a_wrapped_loader(tmp_path, monkeypatch):
    pack = number_pack(tmp_path / "p", 48)

    def numbers(workers, ranks):
        wrapper = Wrapper(lambda: packfmt.torch.Loader(pack, 8, fields=["n"], **ranks()))
        return sorted(torch.cat(list(torch.utils.data.DataLoader(wrapper, None, num_workers=workers))).tolist())

    assert numbers(1, dict) == list(range(48))
    assert numbers(2, lambda: {"rank": torch.utils.data.get_worker_info().id, "world_size": 2}) == list(range(48))
    with pytest.raises(packfmt.UsageError, match="num_workers=0"):
        numbers(2, dict)
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(packfmt.UsageError, match="num_workers=0"):
        numbers(2, lambda: {"rank": 1, "world_size": 4})


def test_a_sampler_that_must_repeat_names_remedies_that_work(tmp_path):
    pack = number_pack(tmp_path / "p", 9)

    def indices(rank, **options):
        sampler = packfmt.torch.WindowSampler(pack, shuffle=False, rank=rank, **options)
        return [index for batch in sampler for index in batch]

    with pytest.raises(packfmt.UsageError, match=r"a batch_size above 1.*world_size=1") as refusal:
        indices(0, world_size=2, batch_size=1)
    assert "pad_last" not in str(refusal.value)
    assert indices(0, world_size=2, batch_size=2) + indices(1, world_size=2, batch_size=2) == list(range(9))
    with pytest.raises(packfmt.UsageError, match="world_size=1") as refusal:
        indices(0, world_size=10, batch_size=2)
    assert "batch_size" not in str(refusal.value)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_sampler_has_a_state_while_no_loop_runs(tmp_path, persistent):
    sampler = packfmt.torch.WindowSampler(number_pack(tmp_path / "p", 48))
    loader = torch.utils.data.DataLoader(range(48), 8, sampler=sampler, num_workers=1, persistent_workers=persistent)
    at_first = sampler.state_dict()
    batches = iter(loader)
    assert sampler.state_dict() == at_first
    first = next(batches)
    sampler.set_epoch(0)
    assert sampler.state_dict() == at_first
    assert torch.equal(next(iter(loader)), first)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch["n"].tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize(
    ("kind", "steps"), [(None, range(1, 9)), (StatefulDataLoader, [3, 4]), (torch.utils.data.DataLoader, [4, 8])]
)
def test_lightning_resumes_from_a_checkpoint_at_any_step(tmp_path, kind, steps):
    pack = number_pack(tmp_path / "p", 30)
    dataset = packfmt.torch.Dataset(pack, fields=["n"])

    def fit(checkpoint=None, callbacks=()):
        quiet = {
            "logger": False,
            "enable_progress_bar": False,
            "enable_model_summary": False,
            "enable_checkpointing": bool(callbacks),
        }
        model, trainer = (
            Recorder(),
            lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=list(callbacks), **quiet),
        )
        if kind:
            loader = kind(dataset, 8, sampler=packfmt.torch.SkipSampler(dataset), num_workers=1)
            trainer.fit(model, loader, ckpt_path=checkpoint)
        else:
            with packfmt.torch.Loader(pack, 8) as loader:
                trainer.fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    whole = fit(
        callbacks=[
            lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1),
            lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1),
        ]
    )
    assert (len(whole), whole[0] != whole[4]) == (12, True)
    for step in steps:
        assert fit(tmp_path / f"step={step}.ckpt") == whole[step:], step
    assert fit(tmp_path / "epoch=1.ckpt") == whole[8:]


@pytest.mark.parametrize("kind", [packfmt.torch.WindowSampler, packfmt.torch.SkipSampler])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batched", [False, True])
def test_stateful_dataloader_resumes_at_any_step(tmp_path, kind, workers, batched):
    dataset = packfmt.torch.Dataset(number_pack(tmp_path / "p", 30), fields=["n"])

    def loader():
        options = (
            {"batch_sampler": kind(dataset, batch_size=8)} if batched else {"sampler": kind(dataset), "batch_size": 8}
        )
        return StatefulDataLoader(dataset, num_workers=workers, **options)

    running, batches, states = loader(), [], []
    for _ in range(3):
        for batch in running:
            batches.append(batch["n"].tolist())
            states.append(running.state_dict())
    for step, state in enumerate(states[:6], 1):
        resumed, found = loader(), []
        resumed.load_state_dict(state)
        while len(found) < 12 - step:
            found += [batch["n"].tolist() for batch in resumed]
        assert found == batches[step:], step


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_stateful_dataloader_resumes_after_a_whole_loop(tmp_path, persistent, sets_epoch):
    pack = number_pack(tmp_path / "p", 30)

    def loader():
        sampler = packfmt.torch.WindowSampler(pack, batch_size=8)
        return StatefulDataLoader(range(30), batch_sampler=sampler, num_workers=1, persistent_workers=persistent)

    running, resumed = loader(), loader()
    list(running)
    resumed.load_state_dict(running.state_dict())
    for epoch in (1, 2):
        if sets_epoch:
            resumed.batch_sampler.set_epoch(epoch)
        assert torch.cat(list(resumed)).tolist() == torch.cat(list(running)).tolist()


def test_a_source_gives_no_state_that_counts_what_dali_still_holds(tmp_path):
    dali = pytest.importorskip("nvidia.dali")
    pack = number_pack(tmp_path / "p", 30)

    def made():
        source = packfmt.dali.Source(pack, 8, fields=["n"])
        with dali.Pipeline(8, 1, None, prefetch_queue_depth=3) as pipeline:
            pipeline.set_outputs(*source.outputs())
        return source, pipeline

    def numbers(outputs):
        return [n for (output,) in outputs for n in np.array(output.as_tensor()).tolist()]

    (source, pipeline), seen = made(), []
    for step in range(1, 5):
        seen += numbers([pipeline.run()])
        with pytest.raises(packfmt.UsageError, match="delivered="):
            source.state_dict()
        resumed, other = made()
        resumed.load_state_dict(source.state_dict(delivered=step))
        resumed.set_epoch(0)
        assert sorted(seen + numbers(resumed.iterate(other))) == list(range(30))
        assert (len(numbers(resumed.iterate(other))), resumed.epoch) == (30, 1)
