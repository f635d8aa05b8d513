"""Real torchrun, Lightning and torchdata."""

import json

import lightning
import pytest
import torch
from helpers import REPOSITORY, number_pack, run_python, torchrun
from torchdata.stateful_dataloader import StatefulDataLoader

import packfmt.torch


def test_every_reader_under_ddp(photo_pack):
    pytest.importorskip("nvidia.dali")
    ranks = json.loads(run_python(*torchrun(3), REPOSITORY / "tests/ddp_script.py", photo_pack.path).splitlines()[-1])
    assert len(ranks[0]) == 6
    for shares in zip(*ranks, strict=True):
        assert [len(list(filter(None, batches))) for batches in shares] == [3, 3, 3]
        assert sorted(index for batches in shares for batch in batches for index in batch) == list(range(49))


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(batch["index"].tolist())
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_lightning_resumes_from_a_checkpoint_at_any_step(tmp_path):
    pack = number_pack(tmp_path / "p", 30)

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
        with packfmt.torch.Loader(pack, 8) as loader:
            trainer.fit(model, loader, ckpt_path=checkpoint)
        return model.seen

    whole = fit(
        callbacks=[
            lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
        ]
    )
    assert (len(whole), whole[0] != whole[4]) == (12, True)
    for step in range(1, 9):
        assert fit(tmp_path / f"step={step}.ckpt") == whole[step:], step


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
