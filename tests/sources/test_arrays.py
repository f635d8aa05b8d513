import numpy as np
import pytest
from helpers import built, command, flip_bit, write_files

import packfmt

X = np.arange(6000, dtype=np.float32).reshape(500, 3, 4)


@pytest.mark.parametrize(
    "array", [X, np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">i2")), X[:, 0, 0], X > 9]
)
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_any_order_of_axes_and_bytes_comes_out_right(tmp_path, array, save):
    with open(tmp_path / "a", "wb") as file:
        save(file, array)
    mapped = built(tmp_path / "a", tmp_path / "p", memory="64KiB").mmap("x")
    assert isinstance(mapped, np.ndarray)
    assert np.array_equal(mapped, array)
    assert mapped.dtype == array.dtype.newbyteorder("=")


@pytest.mark.parametrize("shape", ["3,4", "3x4", (-1, 3, 4), (500, 3, 4)])
def test_a_bare_binary_file(tmp_path, shape):
    X.astype(">f4").tofile(tmp_path / "a.bin")
    assert np.array_equal(built(tmp_path / "a.bin", tmp_path / "p", dtype=">f4", shape=shape).mmap("x"), X)


def test_sizes_that_do_not_fit_give_the_arithmetic(tmp_path):
    X.tofile(tmp_path / "a.bin")
    output = command("build", tmp_path / "a.bin", tmp_path / "p", "--dtype", "float32", "--shape", "7", status=1)
    assert "24,000 bytes" in output
    assert "7 x 4 = 28 bytes, which gives 857 records and 4 bytes over" in output
    assert "--dtype" in command("build", tmp_path / "a.bin", tmp_path / "p", status=2)
    np.save(tmp_path / "a.npy", X)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-4])
    assert "6,000 x 4 = 24,000" in command("build", tmp_path / "a.npy", tmp_path / "p", status=1)
    np.save(tmp_path / "a.npy", np.array([{}, {}]))
    assert "pickled" in command("build", tmp_path / "a.npy", tmp_path / "p", status=1)


def test_labels_from_an_array_a_file_or_a_member(tmp_path):
    labels = np.arange(500) % 3
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", labels.astype(np.uint8))
    np.savez(tmp_path / "all.npz", x_train=X, y_train=labels, x_test=X[:9])
    write_files(tmp_path, {"y.txt": "".join(f"{'abc'[label]}\r\n" for label in labels)})
    sources = [("x.npy", {"labels": given}) for given in (labels, tmp_path / "y.npy", tmp_path / "y.txt")]
    for name, options in (*sources, ("all.npz", {"columns": "x=x_train,label=y_train"})):
        pack = built(tmp_path / name, tmp_path / "p", shuffle=True, overwrite=True, **options)
        order = pack.column("position")
        assert pack.schema == {"x": packfmt.Array("float32", (3, 4)), "label": int}
        np.testing.assert_equal((pack.mmap("x"), pack.column("label")), (X[order], labels[order]))
    with pytest.raises(packfmt.PackError, match=r"9 labels.*500 records"):
        packfmt.build(tmp_path / "x.npy", tmp_path / "q", labels=labels[:9])
    assert "--columns" in command("build", tmp_path / "all.npz", tmp_path / "q", status=1)


def test_a_structured_array_gives_fields(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, "é", [2, 3])], [("n", ">i4"), ("s", "U3"), ("v", "f4", 2)]))
    np.testing.assert_equal(built(tmp_path / "a.npy", tmp_path / "p")[0], {"n": 1, "s": "é", "v": [2, 3]})


@pytest.mark.parametrize(
    ("field", "shape", "lost"),
    [
        (packfmt.Array("uint8", (3, 64, 64)), (3, 64, 64), range(6, 12)),
        (packfmt.Image(raw=(64, 64)), (64, 64, 3), [7]),
        (packfmt.Video(raw=(32, 64)), (2, 32, 64, 3), [7]),
    ],
)
def test_copies_of_mapped_records_are_checked(tmp_path, field, shape, lost):
    pytest.importorskip("torch")
    x = np.random.default_rng(0).integers(0, 256, (20, *shape), np.uint8)
    with packfmt.Writer(tmp_path / "p", {"x": field}) as writer:
        writer.write_batch({"x": list(x)})
    flip_bit(next((tmp_path / "p").glob("shard-*")), 64 + x[:8].nbytes - 1)
    pack = packfmt.open(tmp_path / "p")
    dataset, sound = packfmt.torch.TensorDataset(pack), np.delete(np.arange(20), lost)
    others = packfmt.torch.TensorDataset(pack[:]), pack[:].mmap("x")
    for take in (lambda index: dataset[index][0], lambda index: others[0][index][0], others[1].__getitem__):
        for _ in range(2):
            assert (np.array_equal(take(sound), x[sound]), np.array_equal(take(-1), x[-1])) == (True, True)
            for index in (7, -13, np.s_[7:9], [0, -13], np.arange(20) == 7, np.s_[7, 0], np.s_[..., 0]):
                with pytest.raises(packfmt.CorruptError, match=r"record [67] is damaged"):
                    take(index)
    with pytest.raises(packfmt.CorruptError):
        dataset.__getitems__([1, 7])
    assert (dataset.tensors[0].numpy() != x).sum() == (pack.mmap("x") != x).sum() == 1


def test_raw_images_and_frames_map(photos, tmp_path):
    for kind, name, shape in (("images", "image", (60, 8, 6, 3)), ("frames", "video", (3, 20, 8, 6, 3))):
        pack = packfmt.open(packfmt.build(photos, tmp_path / kind, kind=kind, raw="8x6", progress=True))
        mapped = pack.mmap(name)
        assert (type(mapped), mapped.shape) == (np.ndarray, shape)
        assert np.array_equal(mapped, [record[name] for record in pack])
