"""bfloat16 goes in and comes out with the same bits, by every way."""

import ml_dtypes
import numpy as np
import pytest
import torch
from gpus import DEVICES

import packfmt
import packfmt.torch
from packfmt import Array

VALUES = (torch.randn(40, 3, 4, generator=torch.Generator().manual_seed(0)) * 1e20).bfloat16()


def bits(values):
    return (
        values.cpu().view(torch.int16).numpy()
        if isinstance(values, torch.Tensor)
        else np.asarray(values).view(np.int16)
    )


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    path = tmp_path_factory.mktemp("bfloat16") / "p"
    with packfmt.Writer(path, {"x": Array(torch.bfloat16, (3, 4)), "y": Array("bfloat16", (4,))}) as writer:
        writer.write({"x": VALUES[0], "y": VALUES[0, 0].float().tolist()})
        writer.write_batch({"x": VALUES[1:].clone().requires_grad_(), "y": VALUES[1:, 0].double().numpy()})
    schema = {"varying": Array("bfloat16", (None, 4)), "frames": Array("bfloat16", (4,), per_frame=True)}
    some = [None, *VALUES[1:]]
    packfmt.add_fields(path, {"varying": VALUES, "frames": VALUES, "some": some, "added": VALUES}, schema=schema)
    return packfmt.open(path)


def test_numpy_gets_it_from_ml_dtypes(pack, each_path):
    (batch,) = packfmt.Loader(pack, 40)
    for name in ("x", "added", "varying", "frames"):
        assert (batch[name].dtype, pack[3][name].dtype) == (ml_dtypes.bfloat16, ml_dtypes.bfloat16)
        assert np.array_equal(bits(batch[name]), bits(VALUES[batch["index"]]))
    assert np.array_equal(bits(pack.mmap("y")), bits(VALUES[:, 0].contiguous()))
    assert (pack[0]["some"], packfmt.verify(pack).ok) == (None, True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transform", [None, lambda sample, rng: sample])
def test_torch_gets_its_own(pack, device, transform):
    (batch,) = packfmt.torch.Loader(pack[1:], 40, device=device, transform=transform)
    for name in ("x", "added", "varying", "frames", "some"):
        assert (batch[name].dtype, batch[name].device.type) == (torch.bfloat16, device)
        assert torch.equal(batch[name].cpu(), VALUES[1:][batch["index"].cpu()])


def test_the_datasets_give_tensors_and_a_null_is_nan(pack):
    dataset = packfmt.torch.TensorDataset(pack, fields=["x"])
    assert torch.equal(dataset.tensors[0], VALUES) and torch.equal(dataset[[2, 1]][0], VALUES[[2, 1]])
    (batch,) = torch.utils.data.DataLoader(packfmt.torch.Dataset(pack, fields=["x", "varying"]), 40)
    assert torch.equal(batch["x"], VALUES) and torch.equal(batch["varying"], VALUES)
    (batch,) = packfmt.torch.Loader(pack[:2], 2, shuffle=False)
    assert batch["some"].isnan().flatten(1).all(1).tolist() == [True, False]


def test_what_knows_no_bfloat16_gets_float32(pack, tmp_path):
    packfmt.extract(pack, tmp_path / "out")
    assert np.array_equal(np.load(tmp_path / "out/x.npy"), VALUES.float())
    dali = pytest.importorskip("nvidia.dali")
    with packfmt.dali.Source(pack, 40, ["x"], shuffle=False) as source:
        with dali.Pipeline(40, 1, None) as pipeline:
            pipeline.set_outputs(*source.outputs())
        assert np.array_equal(pipeline.run()[0].as_array(), VALUES.float())


def test_what_it_cannot_hold_is_refused(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"x": Array("bfloat16"), "half": Array("float16")}) as writer:
        with pytest.raises(packfmt.UsageError, match="bfloat16 cannot hold"):
            writer.write({"x": 1e300, "half": 0})
        with pytest.raises(packfmt.UsageError, match="float16 cannot hold"):
            writer.write({"x": 0, "half": VALUES[0, 0, 0]})
