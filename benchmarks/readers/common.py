import io
import random
from pathlib import Path

import PIL.Image
import torch
from torchvision import transforms

BATCH = 64
AUGMENT = transforms.Compose(
    [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.PILToTensor()]
)


def mixed_files(source):
    """(path, label), shuffled once, as each peer advises for writing."""
    folders = sorted(path for path in Path(source).iterdir() if path.is_dir())
    files = [(str(path), label) for label, folder in enumerate(folders) for path in sorted(folder.rglob("*.*"))]
    random.Random(0).shuffle(files)
    return files


def prepared(data, decode):
    return AUGMENT(PIL.Image.open(io.BytesIO(data)).convert("RGB")) if decode else len(data)


def sizes_from(dataset, workers, loader=torch.utils.data.DataLoader, batch_size=BATCH, **options):
    batches = loader(dataset, batch_size=batch_size, num_workers=workers, **options)
    return lambda: (len(batch[1]) for batch in batches)
