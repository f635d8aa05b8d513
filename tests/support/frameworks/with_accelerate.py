import torch
from accelerate import Accelerator
from common import CHECKPOINT_STEP, FOLDER, leave_the_group, loaders, report, step_of

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(3, 3)
model, optimiser, train, validation = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), *loaders())
accelerator.register_for_checkpointing(train)
validated = []


def run(batches, steps):
    for batch in batches:
        optimiser.zero_grad()
        accelerator.backward(torch.nn.functional.cross_entropy(model(batch["image"].mean((2, 3))), batch["label"]))
        optimiser.step()
        steps.append(step_of(batch))
        if len(steps) == CHECKPOINT_STEP:
            accelerator.save_state(FOLDER / "state")
    return steps


whole = []
for _ in range(2):
    run(train, whole)
    gathered = [accelerator.gather_for_metrics((batch["index"], batch["valid"])) for batch in validation]
    validated.append([number for indices, valid in gathered for number in indices[valid].tolist()])

epoch, done = divmod(CHECKPOINT_STEP, len(train))
accelerator.load_state(FOLDER / "state")
by_state = run(train, [])
accelerator.load_state(FOLDER / "state")
by_both = run(accelerator.skip_first_batches(train, done), [])
train.set_epoch(epoch)
by_skipping = run(accelerator.skip_first_batches(train, done), [])
report(train, steps=whole, resumed=[by_state, by_both, by_skipping], validated=validated)
model, optimiser = accelerator.free_memory(model, optimiser)
leave_the_group()
