import numpy as np
import pytest
from helpers import built, command, write_files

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


def test_raw_images_and_frames_map(photos, tmp_path):
    for kind, name, shape in (("images", "image", (60, 8, 6, 3)), ("frames", "video", (3, 20, 8, 6, 3))):
        pack = packfmt.open(packfmt.build(photos, tmp_path / kind, kind=kind, raw="8x6", progress=True))
        mapped = pack.mmap(name)
        assert (type(mapped), mapped.shape) == (np.ndarray, shape)
        assert np.array_equal(mapped, [record[name] for record in pack])
