"""A DALI pipeline of one's own on packfmt.dali.Source.

python examples/dali_pipeline.py train.pack
"""

import sys

import torch
from nvidia.dali import fn, pipeline_def

import packfmt.dali

on_gpu = torch.cuda.is_available()
source = packfmt.dali.Source(sys.argv[1], batch_size=32, fields=("image", "label"))


@pipeline_def(batch_size=32, num_threads=2, device_id=0 if on_gpu else None)
def augmented():
    encoded, labels = source.outputs()
    images = fn.decoders.image(encoded, device="mixed" if on_gpu else "cpu")
    images = fn.color_twist(
        fn.random_resized_crop(images, size=[64, 64]), saturation=fn.random.uniform(range=[0.6, 1.4])
    )
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), std=[255]), labels


pipeline = augmented()
for epoch in range(2):
    seen = 0
    for outputs in source.iterate(pipeline):
        images, labels = (torch.from_dlpack(output.as_tensor()) for output in outputs)
        seen += len(labels)
    print(f"epoch {epoch}: {seen} images of {list(images.shape[1:])}")
