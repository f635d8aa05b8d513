import transformers
from common import CHECKPOINT_STEP, FOLDER, leave_the_group, loaders, report, step_of


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return self.train_dataset

    def get_eval_dataloader(self, eval_dataset=None):
        return self.eval_dataset

    def compute_loss(self, model, inputs, return_outputs=False, **_):
        if model.training:
            self.steps.append(step_of(inputs))
        outputs = model(pixel_values=inputs["image"], labels=inputs["label"])
        return (outputs.loss, outputs) if return_outputs else outputs.loss


def fit(checkpoint=None):
    (train, validation), validated = loaders(), []

    def metrics(results):
        indices, valid = results.label_ids
        validated.append(indices[valid].tolist())
        return {}

    arguments = transformers.TrainingArguments(
        FOLDER / "trainer",
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=2,
        eval_strategy="epoch",
        save_steps=CHECKPOINT_STEP,
        label_names=["index", "valid"],
        report_to="none",
        disable_tqdm=True,
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, num_labels=3, **sizes))
    trainer = Trainer(model, arguments, train_dataset=train, eval_dataset=validation, compute_metrics=metrics)
    trainer.steps = []
    trainer.train(checkpoint)
    return train, trainer.steps, validated


loader, steps, validated = fit()
_, resumed, _ = fit(str(FOLDER / f"trainer/checkpoint-{CHECKPOINT_STEP}"))
report(loader, steps=steps, resumed=[resumed], validated=validated)
leave_the_group()
