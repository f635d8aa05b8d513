"""Started by Lightning's own launcher, which sets neither RANK nor LOCAL_WORLD_SIZE."""

import lightning
import torch
from common import CHECKPOINT_STEP, FOLDER, leave_the_group, loaders, report, step_of


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear, self.steps, self.validated, self.batches = torch.nn.Linear(3, 3), [], [], []

    def training_step(self, batch):
        self.steps.append(step_of(batch))
        return torch.nn.functional.cross_entropy(self.linear(batch["image"].mean((2, 3))), batch["label"])

    def validation_step(self, batch):
        self.batches.append(self.all_gather(batch["index"])[self.all_gather(batch["valid"])])

    def on_validation_epoch_end(self):
        if not self.trainer.sanity_checking:
            self.validated.append(torch.cat(self.batches).tolist())
        self.batches.clear()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(checkpoint=None):
    (train, validation), model = loaders(), Model()
    saving = lightning.pytorch.callbacks.ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=CHECKPOINT_STEP)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, callbacks=[saving], **quiet)
    trainer.fit(model, train, validation, ckpt_path=checkpoint)
    return model, train


whole, loader = fit()
resumed, _ = fit(FOLDER / f"step={CHECKPOINT_STEP}.ckpt")
report(loader, steps=whole.steps, resumed=[resumed.steps], validated=whole.validated)
del whole, resumed
leave_the_group()
