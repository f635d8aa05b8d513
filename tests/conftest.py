import gc
import importlib.util
import os
import shutil
import signal
import sys
import threading

import hypothesis
import numpy as np
import pytest
import stores
from helpers import class_folders, encoded, moving_frames, synthetic_image

import packfmt
from packfmt import core

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.register_profile("brief", hypothesis.settings.get_profile("quick"), max_examples=15)
hypothesis.settings.load_profile("quick")

if not importlib.util.find_spec("torch"):
    collect_ignore = ["adapters", "docs/test_docs.py", "transforms/test_augment.py", "transforms/test_crops.py"]
    collect_ignore += ["transforms/test_like_torchvision.py"]

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for its latest version
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if "minio_port" in item.fixturenames:
            item.add_marker("stores")
        if os.name == "nt" and item.get_closest_marker("posix"):
            item.add_marker(pytest.mark.skip("needs POSIX"))


@pytest.fixture(autouse=True)
def no_thread_is_left_behind():
    yield

    def ours():
        return [thread.name for thread in threading.enumerate() if thread.name.startswith("packfmt")]

    if ours():
        gc.collect()
    assert not ours()


@pytest.fixture(params=core.native.kernel_names() if core.kernels else [])
def kernels(request, monkeypatch):
    """Each set of the core's kernels that this CPU can run."""
    monkeypatch.setattr(core, "kernels", request.param)


@pytest.fixture(params=["core", "plain"] if core.kernels else ["plain"])
def each_path(request, monkeypatch):
    """Each of the two paths in turn, by the name that `stats()` gives it."""
    if request.param == "plain":
        monkeypatch.setattr(core, "kernels", None)
    return request.param


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def photo_pack(photos, tmp_path_factory):
    return packfmt.open(packfmt.build(photos, tmp_path_factory.mktemp("packs") / "photos.pack", shard_size="40KiB"))


@pytest.fixture(scope="session")
def h264_pack(tmp_path_factory):
    """Eight videos of 3 to 24 frames with odd sides, a key frame every 4, and 10 frames a second."""
    path, schema = tmp_path_factory.mktemp("packs") / "h264.pack", {"video": packfmt.Video(codec="h264"), "label": int}
    with packfmt.Writer(path, schema, shuffle=True, gop=4, crf=18, fps=10, shard_size="20KiB") as writer:
        for number in range(8):
            writer.write({"video": moving_frames(number, 3 + 3 * number, 45, 63), "label": number})
    return packfmt.open(path)


@pytest.fixture(scope="session")
def video_pack(tmp_path_factory):
    """Twelve videos of 3 to 25 frames, all different."""
    path = tmp_path_factory.mktemp("packs") / "videos.pack"
    with packfmt.Writer(path, {"video": packfmt.Video(), "label": int}, shuffle=True) as writer:
        for number in range(12):
            frames = [encoded(synthetic_image(100 * number + at, 48, 64), quality=90) for at in range(3 + 2 * number)]
            writer.write({"video": frames, "label": number})
    return packfmt.open(path)


@pytest.fixture(scope="session")
def mask_pack(tmp_path_factory):
    """Each mask is its image's red channel in four steps, so that the two can be seen to stay together."""
    path = tmp_path_factory.mktemp("packs") / "masks.pack"
    with packfmt.Writer(path, {"image": packfmt.Image(), "mask": packfmt.Mask(), "label": int}) as writer:
        for number in range(10):
            pixels = synthetic_image(number, 60 + number, 80)
            writer.write({"image": pixels, "mask": pixels[..., 0].astype(np.int64) // 64 * 100, "label": number})
    return packfmt.open(path)


@pytest.fixture(scope="session")
def minio_port(tmp_path_factory):
    if not (program := shutil.which("minio")):
        pytest.skip("needs MinIO: see .ci/run")
    with stores.minio(program, tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def store(minio_port, monkeypatch):
    """The proxy before MinIO, to which the environment leads every client."""
    with stores.Proxy(minio_port) as proxy:
        for name in stores.inherited_settings():
            monkeypatch.delenv(name)
        for name, value in stores.environment(proxy.url).items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def short_videos_start_at_0(monkeypatch):
    """As they do in the golden orders, so that all else in those can be compared."""
    starts = packfmt.Clip._starts
    monkeypatch.setattr(packfmt.Clip, "_starts", lambda self, room, _, *more: starts(self, room, 1, *more))
