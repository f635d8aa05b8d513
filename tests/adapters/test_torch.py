import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from gpus import DEVICES
from helpers import REPOSITORY, built, needs_core, number_pack
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import transforms

import packfmt
import packfmt.torch
from packfmt import core
from packfmt.order.skipping import skip_order

CROP = packfmt.RandomResizedCrop(24, flip=True)
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.25, 0.3)

X = np.arange(1200, dtype=np.float32).reshape(100, 3, 4)

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, {"dtype": torch.float16}, {"mean": MEAN, "std": STD}])
def test_batches_are_the_numpy_ones_as_tensors(photo_pack, device, options):
    loader = packfmt.torch.Loader(photo_pack, 16, crop=CROP, device=device, **options)
    for plain, batch in zip(packfmt.Loader(photo_pack, 16, crop=CROP), list(loader), strict=True):
        expected = torch.from_numpy(plain["image"]).permute(0, 3, 1, 2)
        if options:
            expected = transforms.Normalize(options.get("mean", 0), options.get("std", 1))(expected / 255)
        torch.testing.assert_close(batch["image"], expected.to(device, options.get("dtype")))
        assert batch["image"].is_contiguous(memory_format=torch.channels_last)
        assert (batch["label"].device.type, batch["label"].tolist(), batch["key"]) == (
            device,
            plain["label"].tolist(),
            plain["key"],
        )
    assert (len(loader), len(loader.dataset), len(loader.sampler)) == (4, 60, 60)


@needs_core
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_core_normalises_exactly_as_torch_does(photo_pack, monkeypatch, dtype):
    options = {"crop": packfmt.RandomCrop(40, 9, flip=True), "dtype": dtype, "mean": MEAN, "std": STD}
    render, written = core.native.render, set()
    monkeypatch.setattr(
        core.native, "render", lambda *given: written.add(given[-1][0]["pixels"].itemsize) or render(*given)
    )
    (fast,) = packfmt.torch.Loader(photo_pack, 60, **options)
    monkeypatch.setattr(core, "kernels", None)
    (plain,) = packfmt.torch.Loader(photo_pack, 60, **options)
    assert (fast["image"].dtype, written) == (dtype, {dtype.itemsize})
    assert torch.equal(fast["image"], plain["image"])


@pytest.mark.parametrize("device", DEVICES)
def test_clips_masks_and_views(video_pack, mask_pack, device):
    options = {"crop": CROP, "mean": MEAN, "device": device}
    video = next(iter(packfmt.torch.Loader(video_pack, 5, clip=packfmt.Clip(4), **options)))["video"]
    assert (video.shape, video.is_contiguous(memory_format=torch.channels_last_3d)) == ((5, 3, 4, 24, 24), True)

    def views(sample, rng):
        return {**sample, "other": sample["image"][::2, ::2], "frames": np.stack([sample["image"]] * 2)}

    batch = next(iter(packfmt.torch.Loader(mask_pack, 5, transform=views, **options)))
    assert (batch["mask"].dtype, batch["mask"].shape, batch["mask"].max()) == (torch.int64, (5, 24, 24), 300)
    assert torch.equal(batch["other"], batch["image"][..., ::2, ::2])
    assert torch.equal(batch["frames"][:, :, 1], batch["image"])


def test_pixel_arrays_and_tuples_are_normalised(tmp_path, photo_pack):
    np.save(tmp_path / "x.npy", np.full((2, 4, 5, 3), 255, np.uint8))
    (batch,) = packfmt.torch.Loader(built(tmp_path / "x.npy", tmp_path / "p"), 2, mean=0.5)
    torch.testing.assert_close(batch["x"], torch.full((2, 3, 4, 5), 0.5))
    (batch,) = packfmt.torch.Loader(photo_pack[:1], 1, crop=CROP, transform=lambda s, _: {"views": (s["image"],) * 2})
    assert [view.shape for view in batch["views"][0]] == [(3, 24, 24)] * 2


def test_pixel_arrays_with_nulls_are_normalised(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"x": packfmt.Array("uint8", (4, 5, 3))}) as writer:
        writer.write_batch({"x": [np.full((4, 5, 3), 255, np.uint8), None]})
    (batch,) = packfmt.torch.Loader(tmp_path / "p", 2, mean=0.5, shuffle=False)
    torch.testing.assert_close(batch["x"], [torch.full((3, 4, 5), 0.5), None])


@pytest.mark.parametrize(
    "options",
    [
        {"transform": lambda s, _: {"image": s["image"].transpose(2, 0, 1) / 255}},
        {"decode": False},
        {"fields": "label"},
    ],
)
def test_mean_and_std_that_find_no_image_are_refused(photo_pack, options):
    with pytest.raises(packfmt.UsageError, match="mean and std find nothing"):
        list(packfmt.torch.Loader(photo_pack, 16, mean=MEAN, std=STD, **options))


def test_decode_threads_start_no_teams_and_leave_other_threads_alone(photo_pack):
    before, counts = torch.get_num_threads(), set()
    torch.set_num_threads(5)
    try:
        list(packfmt.torch.Loader(photo_pack, 8, transform=lambda s, _: counts.add(torch.get_num_threads()) or s))
        with ThreadPoolExecutor(1) as pool:
            assert (counts, torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == ({1}, 5, 5)
    finally:
        torch.set_num_threads(before)


def test_values_of_several_shapes_and_nulls():
    (batch,) = packfmt.torch.Loader(
        pack := packfmt.open(REPOSITORY / "tests/golden/v1.pack"), 7, shuffle=False, dtype=torch.float32
    )
    assert [image.shape for image in batch["image"]] == [(3, height, 5) for height in pack.column("height")]
    assert [len(video[0]) for video in batch["video"]] == pack.column("frames").tolist()
    assert (batch["label"], batch["extra"]) == (pack.column("label").tolist(), pack.column("extra").tolist())


@pytest.mark.parametrize(
    "options", [{"mean": [123, 116, 103]}, {"std": 0}, {"dtype": torch.int32}, {"device": "cuda:99"}, {"mean": [1, 1]}]
)
def test_wrong_arguments(photo_pack, options):
    with pytest.raises(packfmt.UsageError):
        packfmt.torch.Loader(photo_pack, 4, **options)


@pytest.fixture
def array_pack(tmp_path):
    np.save(tmp_path / "x.npy", X)
    return built(tmp_path / "x.npy", tmp_path / "p", labels=np.arange(100))


def test_tensor_dataset_indexes_like_torchs(array_pack):
    theirs = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.arange(100))
    for ours in (packfmt.torch.TensorDataset(array_pack), packfmt.torch.TensorDataset(array_pack[:])):
        for index in (
            3,
            -1,
            torch.tensor(4),
            slice(9, 20, 3),
            [5, 5, 1],
            torch.tensor([7, -2]),
            np.array([[1], [2]]),
            torch.arange(100) > 90,
            [],
        ):
            torch.testing.assert_close(ours[index], theirs[index])
        torch.testing.assert_close(list(DataLoader(ours, 32)), list(DataLoader(theirs, 32)))
        with pytest.raises(IndexError):
            ours[100]
    with pytest.raises(packfmt.PackError, match="subset"):
        _ = ours.tensors


def test_an_edit_reaches_neither_the_file_nor_a_later_read(array_pack, tmp_path):
    for dataset in (
        packfmt.torch.TensorDataset(array_pack, ["x"]),
        packfmt.torch.TensorDataset.from_file(tmp_path / "x.npy"),
    ):
        assert np.array_equal(dataset.tensors[0], X)
        for tensor in (
            dataset[0][0],
            dataset[:9][0],
            dataset[[0]][0],
            dataset.__getitems__([0])[0][0],
            dataset.tensors[0],
        ):
            tensor.fill_(-1)
        assert np.array_equal(dataset[:][0], X)
        assert len(pickle.dumps(dataset)) < 2000
    assert packfmt.verify(array_pack.path).ok
    assert np.array_equal(np.load(tmp_path / "x.npy"), X)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_tensor_dataset_in_workers(array_pack, tmp_path, method):
    dataset = ConcatDataset(
        [packfmt.torch.TensorDataset(array_pack, ["x"]), packfmt.torch.TensorDataset.from_file(tmp_path / "x.npy")]
    )
    dataset[0], dataset[100]
    found = torch.cat([x for (x,) in DataLoader(dataset, 50, num_workers=1, multiprocessing_context=method)])
    assert np.array_equal(found, np.concatenate([X, X]))


def test_a_file_larger_than_memory_maps(tmp_path):
    with open(tmp_path / "x.bin", "wb") as file:
        file.seek((1 << 40) - 4)
        file.write(np.float32(7).tobytes())
    dataset = packfmt.torch.TensorDataset.from_file(tmp_path / "x.bin", torch.float32, (1024,))
    assert (len(dataset), dataset[-1][0][-1], dataset.tensors[0][-1, -1]) == (1 << 28, 7, 7)
    (tmp_path / "x.bin").unlink()


def test_fortran_and_big_endian_files(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X.astype(">f4")))
    dataset = packfmt.torch.TensorDataset.from_file(tmp_path / "x.npy")
    assert np.array_equal(dataset[[4, 2]][0], X[[4, 2]])
    with pytest.raises(packfmt.PackError, match="big-endian"):
        _ = dataset.tensors


def test_image_folder_stands_in_for_torchvisions(photos, photo_pack):
    transform = transforms.Compose([transforms.Resize((20, 20)), transforms.ToTensor()])
    theirs, ours = (
        kind(root, transform, lambda n: -n)
        for kind, root in ((torchvision.datasets.ImageFolder, photos), (packfmt.torch.ImageFolder, photo_pack.path))
    )
    positions = photo_pack.column("position").tolist()
    assert (ours.classes, ours.class_to_idx, ours.targets) == (
        theirs.classes,
        theirs.class_to_idx,
        [theirs.targets[p] for p in positions],
    )
    order = list(packfmt.torch.WindowSampler(ours))
    found = list(DataLoader(ours, 16, sampler=packfmt.torch.WindowSampler(ours), num_workers=2))
    torch.testing.assert_close(found, list(DataLoader(theirs, 16, sampler=[positions[index] for index in order])))
    assert order == [index for batch in packfmt.Loader(photo_pack, 7, decode=False) for index in batch["index"]]


def test_a_subclass_keeps_its_own_getitem(photo_pack):
    class Indexed(packfmt.torch.ImageFolder):
        def __getitem__(self, index):
            return index, super().__getitem__(index)[1]

    assert next(iter(DataLoader(Indexed(photo_pack), 3)))[0].tolist() == [0, 1, 2]


def test_window_sampler_over_every_kind_of_dataset(array_pack, video_pack, tmp_path):
    tensors, videos = packfmt.torch.TensorDataset(array_pack), packfmt.torch.Dataset(video_pack, clip=packfmt.Clip(2))
    file = packfmt.torch.TensorDataset.from_file(tmp_path / "x.npy")
    for dataset in (
        tensors,
        videos,
        file,
        Subset(file, [9, 3]),
        Subset(Subset(tensors, range(9, 60)), torch.tensor([4, 4, 0])),
        tensors + tensors,
    ):
        sampler = packfmt.torch.WindowSampler(dataset)
        assert sorted(sampler) == sorted(sampler) == list(range(len(sampler))) == list(range(len(dataset)))
    assert next(iter(DataLoader(videos, 3, sampler=packfmt.torch.WindowSampler(videos))))["video"].shape == (
        3,
        2,
        48,
        64,
        3,
    )
    with pytest.raises(packfmt.PackError, match="cannot tell"):
        packfmt.torch.WindowSampler([1, 2])


@pytest.mark.parametrize("count", [0, 1, 2, 65, 5000])
@pytest.mark.parametrize(
    "options", [{}, {"scale": 1e30}, {"distribution": "t", "df": 0.01}, {"distribution": "t", "scale": 0.01}]
)
def test_skip_sampler_visits_each_record_once(count, options):
    assert sorted(packfmt.torch.SkipSampler(range(count), **options)) == list(range(count))


@pytest.mark.parametrize(("df", "median"), [(1, 1.0), (5, 0.727)])
def test_skips_go_forward_and_follow_their_distribution(df, median):
    steps = np.diff(skip_order(4_000_000, 1, 20, df)[:5000]) % 4_000_000
    assert np.median(steps - 0.5) == pytest.approx(20 * median, rel=0.1)
    assert (steps > 400).mean() == pytest.approx(0.032 if df == 1 else 0, abs=0.01)


@pytest.mark.parametrize("kind", [packfmt.torch.WindowSampler, packfmt.torch.SkipSampler])
def test_samplers_shard_and_resume_with_other_sizes(tmp_path, kind):
    pack, seen, state = number_pack(tmp_path / "p", 101), [], None
    for world_size, batch_size, steps in [(3, 4, 2), (4, 19, 1), (2, 5, 99)]:
        for rank in range(world_size):
            sampler = kind(pack, batch_size=batch_size, rank=rank, world_size=world_size)
            if state:
                sampler.load_state_dict(state)
            seen += [index for _, batch in zip(range(steps), sampler, strict=False) for index in batch]
        state = sampler.state_dict()
    assert sorted(seen) == list(range(101))
    with pytest.warns(packfmt.PackWarning, match="1 record would come twice"):
        shares = [list(kind(pack, rank=rank, world_size=2)) for rank in range(2)]
    assert (list(map(len, shares)), len({*shares[0], *shares[1]})) == ([51, 51], 101)


@pytest.mark.parametrize("kind", [packfmt.torch.WindowSampler, packfmt.torch.SkipSampler])
def test_a_sampler_repeats_no_record_where_the_dataloader_has_equal_batches_without(tmp_path, kind):
    pack = number_pack(tmp_path / "p", 101)
    samplers = [kind(pack, rank=rank, world_size=3) for rank in range(3)]
    shares = [list(DataLoader(range(101), 8, sampler=sampler)) for sampler in samplers]
    assert (
        list(map(len, shares)) == [len(DataLoader(range(101), 8, sampler=sampler)) for sampler in samplers] == [5] * 3
    )
    assert sorted(torch.cat([batch for share in shares for batch in share]).tolist()) == list(range(101))
    assert [sampler.state_dict()["epoch"] for sampler in samplers] == [1] * 3
    with pytest.warns(packfmt.PackWarning, match="1 record would come twice"):  # 34 and 33 would differ in batches
        assert [len(list(DataLoader(range(101), 11, sampler=sampler))) for sampler in samplers] == [4] * 3


@pytest.mark.parametrize("kind", [packfmt.torch.WindowSampler, packfmt.torch.SkipSampler])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_samplers_state_never_counts_what_was_only_read_ahead(tmp_path, kind, batched, workers):
    pack = number_pack(tmp_path / "p", 40)
    sampler, resumed = (kind(pack, batch_size=8 if batched else None) for _ in range(2))
    options = {"batch_sampler": sampler} if batched else {"sampler": sampler, "batch_size": 8}
    loader, seen = DataLoader(range(40), num_workers=workers, **options), []
    for step, batch in enumerate(loader, 1):
        seen += batch.tolist()
        if workers and step < 5:
            with pytest.raises(packfmt.UsageError, match="delivered="):
                sampler.state_dict()
            resumed.load_state_dict(sampler.state_dict(delivered=step if batched else len(seen)))
        else:
            resumed.load_state_dict(sampler.state_dict())
        assert resumed.epoch == step // 5
        assert step == 5 or sorted([*seen, *np.hstack(list(resumed))]) == list(range(40))
    sampler.set_epoch(0)
    next(iter(loader))
    assert pickle.loads(pickle.dumps(sampler)).epoch == 0
    sampler.set_epoch(0)
    assert torch.cat(list(loader)).tolist() == seen


def test_an_argument_of_a_sampler_is_never_ignored(photo_pack):
    with pytest.raises(packfmt.UsageError, match='distribution="t"'):
        packfmt.torch.SkipSampler(range(9), df=5)
    for sampler in (packfmt.torch.SkipSampler(range(9)), packfmt.torch.WindowSampler(photo_pack)):
        with pytest.raises(packfmt.UsageError, match="cannot be set"):
            sampler.seed = 1


def test_a_sampler_ends_its_threads_with_its_last_batch(photo_pack):
    sampler, before = packfmt.torch.WindowSampler(photo_pack, batch_size=8), set(threading.enumerate())
    batches = iter(sampler)
    assert sum(len(next(batches)) for _ in range(len(sampler))) == 60
    assert set(threading.enumerate()) <= before
