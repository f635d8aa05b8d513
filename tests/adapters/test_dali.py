import numpy as np
import pytest
import torch
from gpus import DEVICES, needs_gpus
from helpers import distance, jpeg, pillow_rgb, played, synthetic_image

import packfmt
import packfmt.torch
from packfmt import augment as A

dali = pytest.importorskip("nvidia.dali")

CROP = packfmt.RandomResizedCrop(32, flip=True)


def assert_same_batches(pack, device, **options):
    ours, plain = packfmt.dali.Loader(pack, 7, device=device, **options), packfmt.torch.Loader(pack, 7, **options)
    scale, distances = 255 if "dtype" in options else 1, []
    for _ in range(2):
        for batch, expected in zip(list(ours), plain, strict=True):
            assert list(batch) == list(expected)
            for name, value in expected.items():
                if name in ("image", "video", "a", "b"):
                    assert (type(batch[name]), batch[name][0].dtype, batch[name][0].device.type) == (
                        type(value),
                        value[0].dtype,
                        device,
                    )
                    assert batch[name][0].stride() == value[0].stride()
                    distances += [scale * distance(a.cpu(), b) for a, b in zip(batch[name], value, strict=True)]
                elif name == "key":
                    assert batch[name] == value
                else:
                    torch.testing.assert_close(batch[name], value, check_device=False)
    assert np.mean(distances) < (1 if device == "cpu" else 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "crop",
    [
        CROP,
        packfmt.RandomCrop(36, 50, flip=True),
        packfmt.CenterCrop(28, 32),
        packfmt.CenterCrop(60),
        packfmt.Resize((30, 90)),
        packfmt.Letterbox(50, flip=True, fill=(9, 114, 250)),
        packfmt.RandomCrop(50, flip=True, zoom=(0.5, 2), pad_if_needed=True, fill=77),
        packfmt.RandomResizedCrop(32, interpolation="bicubic"),
        packfmt.RandomResizedCrop(32, interpolation="nearest"),
        packfmt.RandomResizedCrop(32, flip="both", turn=True),
        packfmt.RandomCrop(30, resize=40, interpolation="lanczos"),
        packfmt.RandomCrop(30, resize=40, zoom=(1, 2)),
        packfmt.Resize(short_side=30, multiple=8),
        packfmt.Buckets(32 * 32, 8),
        packfmt.Mosaic(48, flip=True),
        None,
    ],
)
def test_images_equal_the_torch_loaders(photo_pack, device, crop):
    assert_same_batches(photo_pack, device, crop=crop)


@pytest.mark.parametrize("device", DEVICES)
def test_an_affine_map_equals_the_torch_loaders(photo_pack, device):
    assert_same_batches(photo_pack, device, crop=CROP, augment=[A.RandomAffine(30), A.ColorJitter(0.3)])


def test_a_source_refuses_a_crop_that_its_box_cannot_tell(photo_pack):
    for crop, message in ((packfmt.Buckets(64 * 64), "one size"), (packfmt.RandomCrop(8, turn=True), "to_source")):
        with pytest.raises(packfmt.UsageError, match=message):
            packfmt.dali.Source(photo_pack, 4, ["image", "crop_box"], crop=crop)
    with packfmt.dali.Source(photo_pack, 4, ["image", "to_source"], crop=crop) as source:
        with dali.Pipeline(4, 1, None) as pipeline:
            pipeline.set_outputs(*source.outputs())
        matrices = np.array(pipeline.run()[1].as_tensor())
    assert np.array_equal(matrices, next(iter(packfmt.Loader(photo_pack, 4, crop=crop)))["to_source"])


@pytest.mark.parametrize("device", DEVICES)
def test_clips_and_masks_equal_the_torch_loaders(video_pack, mask_pack, device):
    assert_same_batches(video_pack, device, crop=CROP, clip=packfmt.Clip(4, per_video=2), dtype=torch.float32)
    assert_same_batches(video_pack, device, crop=CROP)
    assert_same_batches(video_pack, device, clip=lambda count, rng: rng.integers(count, size=(2, 3)))
    assert_same_batches(mask_pack, device, crop=CROP)


def test_pad_last_in_the_loader_and_the_source(photo_pack):
    assert_same_batches(photo_pack, "cpu", crop=CROP, pad_last=True)
    with packfmt.dali.Source(photo_pack, 50, ["valid", "index"], pad_last=True) as source:
        assert list(map(numbers, source.iterate(pipeline_of(source)))) == [[True] * 50, [True] * 10 + [False] * 40]


def test_the_loader_breaks_and_resumes(photo_pack):
    first, second = (packfmt.dali.Loader(photo_pack, 8, crop=CROP, device="cpu") for _ in range(2))
    epoch = list(first)
    first.set_epoch(0)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close([batch["image"] for batch in second], [batch["image"] for batch in epoch[1:]])


def pipeline_of(source, **options):
    with dali.Pipeline(source.pipeline_batch_size, 1, None, **options) as pipeline:
        pipeline.set_outputs(*source.outputs())
    return pipeline


def numbers(outputs):
    return np.array(outputs[0].as_tensor()).tolist()


def epochs_of(pack, count, **options):
    loader = packfmt.Loader(pack, 8, decode=False, **options)
    return [[batch["index"].tolist() for batch in loader] for _ in range(count)]


def test_source_under_dalis_own_iterator(photo_pack):
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    source = packfmt.dali.Source(photo_pack, 8, fields=("image", "label", "index"), rank=1, world_size=2)
    with dali.Pipeline(8, 1, None) as pipeline:
        images, *others = dali.fn.external_source(source, num_outputs=3, batch=True, batch_info=True)
        pipeline.set_outputs(
            dali.fn.crop(dali.fn.decoders.image(images), crop=(9, 9), crop_pos_x=0, crop_pos_y=0), *others
        )
    iterator = DALIGenericIterator(pipeline, ["image", "label", "index"], auto_reset=True)
    for epoch, expected in enumerate(epochs_of(photo_pack, 3, rank=1, world_size=2)):
        source.set_epoch(epoch)
        batches = [batch for (batch,) in iterator]
        assert ([batch["index"].tolist() for batch in batches], len(source)) == (expected, 4)
        record = photo_pack[batches[0]["index"][0]]
        np.testing.assert_equal(
            (batches[0]["image"][0].numpy(), batches[0]["label"][0].item()), (record["image"][:9, :9], record["label"])
        )
    for too_late in (source.state_dict, lambda: source.set_epoch(9)):
        with pytest.raises(packfmt.UsageError, match="DALI has read ahead"):
            too_late()
    source.close()


@pytest.mark.parametrize("stop", [1, 6, 7, 8])
def test_iterate_counts_what_was_delivered(photo_pack, stop):
    epochs = epochs_of(photo_pack, 6)
    source, resumed = (packfmt.dali.Source(photo_pack, 8, fields=["index"]) for _ in range(2))
    pipeline = pipeline_of(source, prefetch_queue_depth=3)
    assert [numbers(outputs) for _, outputs in zip(range(stop), source.iterate(pipeline), strict=False)] == epochs[0][
        :stop
    ]
    resumed.load_state_dict(source.state_dict())
    assert list(map(numbers, resumed.iterate(pipeline_of(resumed)))) == (epochs[0][stop:] or epochs[1])
    assert list(map(numbers, source.iterate(pipeline))) == epochs[1]
    source.set_epoch(5)
    assert list(map(numbers, source.iterate(pipeline))) == epochs[5]


def test_source_follows_dalis_checkpoints(photo_pack):
    with (
        packfmt.dali.Source(photo_pack, 8, ["index"]) as source,
        packfmt.dali.Source(photo_pack, 8, ["index"]) as fresh,
    ):
        pipeline = pipeline_of(source, enable_checkpointing=True)
        pipeline.run(), pipeline.run()
        restored = pipeline_of(fresh, enable_checkpointing=True, checkpoint=pipeline.checkpoint())
        assert numbers(restored.run()) == epochs_of(photo_pack, 1)[0][2]


def test_source_gives_clips_frame_by_frame_and_masks_as_ids(video_pack, mask_pack):
    with packfmt.dali.Source(
        video_pack, 5, ("video", "index", "frame_index", "crop_box"), clip=packfmt.Clip(3), crop=CROP
    ) as source:
        frames, *others = pipeline_of(source).run()
    indices, chosen, boxes = (np.array(output.as_tensor()) for output in others)
    assert (len(frames), boxes.shape) == (15, (15, 5))
    assert (boxes[::3] == boxes[2::3]).all()
    for at in range(15):
        assert np.array_equal(pillow_rgb(np.array(frames[at]).tobytes()), video_pack[indices[at]]["video"][chosen[at]])
    with packfmt.dali.Source(mask_pack, 2, ["mask"], shuffle=False) as source:
        assert np.array_equal(np.array(pipeline_of(source).run()[0][1])[..., 0], mask_pack[1]["mask"])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "augment",
    [
        [A.ColorJitter(0.4, 0.4, 0.8, p=0.8), A.RandomGrayscale(0.3)],
        [A.ColorJitter(hue=0.5)],
        [A.GaussianBlur((9, 3), p=0.7), A.RandomSolarize(128)],
        [A.ColorJitter()],
    ],
    ids=repr,
)
def test_augmentations_equal_the_torch_loaders(photo_pack, device, augment):
    assert_same_batches(photo_pack, device, crop=packfmt.RandomCrop(36, flip=True), augment=augment)


@pytest.mark.parametrize("device", DEVICES)
def test_views_equal_the_torch_loaders(mask_pack, video_pack, device):
    views = {"a": packfmt.View(CROP, [A.RandomGrayscale(0.5)], 2), "b": packfmt.View(packfmt.ThreeCrop(20, 24))}
    assert_same_batches(mask_pack, device, views=views, dtype=torch.float32)
    assert_same_batches(video_pack, device, views=views, clip=lambda count, rng: rng.integers(count, size=(2, 3)))
    assert_same_batches(video_pack[:3], device, views=views)


@pytest.mark.parametrize("device", DEVICES)
def test_boxes_and_deep_images_equal_the_torch_loaders(tmp_path, device):
    schema = {"image": packfmt.Image(), "depth": packfmt.Image(channels=1, dtype="float32"), "boxes": packfmt.Boxes()}
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        for n in range(9):
            writer.write({"image": jpeg(n), "depth": synthetic_image(n)[..., 0] / 7, "boxes": [(n, 5, 30, 25)]})
    assert_same_batches(tmp_path / "p", device, crop=CROP)
    with packfmt.dali.Source(tmp_path / "p", 9, ["depth"], shuffle=False) as source:
        (depths,) = source(dali.types.BatchInfo(0, 0))
    np.testing.assert_array_equal(depths, [record["depth"] for record in packfmt.open(tmp_path / "p")], strict=True)


def test_a_new_crop_takes_effect_and_policies_are_refused_by_name(photo_pack):
    loader = packfmt.dali.Loader(photo_pack, 60, crop=CROP, device="cpu")
    shapes = [next(iter(loader))["image"].shape[2]]
    loader.crop = packfmt.CenterCrop(20)
    assert [*shapes, next(iter(loader))["image"].shape[2]] == [32, 20]
    with pytest.raises(packfmt.UsageError, match="has no RandAugment"):
        loader.augment = [A.RandAugment()]
    with pytest.raises(packfmt.UsageError, match="has no TrivialAugmentWide"):
        packfmt.dali.Loader(photo_pack, 4, views={"a": packfmt.View(CROP, [A.TrivialAugmentWide()])})


def test_a_device_that_dali_lacks_is_refused_also_when_it_is_set(photo_pack):
    with pytest.raises(packfmt.UsageError, match="not on meta"):
        packfmt.dali.Loader(photo_pack, 4, device="meta")
    loader = packfmt.dali.Loader(photo_pack, 4, crop=CROP, device="cpu")
    with pytest.raises(packfmt.UsageError, match="not on meta"):
        loader.device = "meta"
    assert next(iter(loader))["image"].device.type == "cpu"


@pytest.mark.parametrize("device", DEVICES)
def test_h264_equals_the_torch_loaders(h264_pack, device):
    assert_same_batches(h264_pack, device, crop=CROP, clip=packfmt.Clip(4, 2), dtype=torch.float32)


def test_source_gives_h264_as_pixels(h264_pack):
    source = packfmt.dali.Source(
        h264_pack, 3, ("video", "index", "frame_index", "crop_box"), clip=packfmt.Clip(4, 3), crop=CROP
    )
    with dali.Pipeline(source.pipeline_batch_size, 1, None) as pipeline:
        pipeline.set_outputs(*source.outputs())
    batches = [[list(map(np.array, output)) for output in outputs] for outputs in source.iterate(pipeline)]
    rows = [row for batch in batches for row in zip(*batch, strict=True)]
    assert (len(rows), source.stats().core_pictures + source.stats().plain_pictures) == (32, 32)
    for pixels, index, frame, _ in rows:
        assert np.array_equal(pixels, h264_pack.frames(int(index), [int(frame)])[0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("mixed", marks=needs_gpus(1))])
def test_source_gives_h264_as_files_with_the_frames_to_pick(h264_pack, device):
    fields = ("video", "picks", "index", "frame_index")
    source = packfmt.dali.Source(h264_pack, 4, fields, clip=packfmt.Segments(3), streams=True)
    with dali.Pipeline(source.pipeline_batch_size, 1, None if device == "cpu" else 0) as pipeline:
        files, picks, *others = source.outputs()
        video = files if device == "cpu" else dali.fn.decoders.video(files, frames=picks, device=device).cpu()
        pipeline.set_outputs(video, picks, *others)
    batches = [[list(map(np.array, output)) for output in outputs] for outputs in source.iterate(pipeline)]
    rows = [row for batch in batches for row in zip(*batch, strict=True)]
    assert len(rows) == len(h264_pack)
    for clip, picks, index, frames in rows:
        clip = played(clip.tobytes())[picks] if device == "cpu" else clip
        assert distance(clip[:, :45, :63], h264_pack.frames(int(index), frames)) < (1 if device == "cpu" else 6)


def test_streams_need_h264(video_pack):
    with pytest.raises(packfmt.UsageError, match="streams needs one"):
        packfmt.dali.Source(video_pack, 4, ("video", "picks"), clip=packfmt.Clip(2), streams=True)
