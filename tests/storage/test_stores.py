"""Packs in a real MinIO, read as S3 and as plain HTTP."""

import copy
import functools
import itertools
import json
import logging
import multiprocessing
import pickle
import re
import subprocess
import sys
import threading
import time
import traceback
import zipfile
from pathlib import Path

import numpy as np
import pytest
import stores
from helpers import command, files_in, flip_bit, indices_of, number_pack

import packfmt
from packfmt.doctor import diagnose, report_text
from packfmt.reading.manifests import COPY_JOURNAL
from packfmt.storage import clients, remote, retrying
from packfmt.storage.protocol import ReadLimits

CROP = packfmt.RandomResizedCrop(24, flip=True)


@pytest.fixture(params=["s3", "http"])
def url_of(request, store):
    """Puts a pack's files in the store, as another tool would, and gives its URL."""

    def put(pack):
        path = Path(getattr(pack, "path", pack))
        stores.files_at(store.store_port).pipe({f"{store.s3(path.name)}/{n}": d for n, d in files_in(path).items()})
        return getattr(store, request.param)(path.name)

    return put


@pytest.fixture
def small_requests(monkeypatch):
    monkeypatch.setattr(remote, "LIMITS", ReadLimits(request_bytes=4096, merged_gap=0))


def epochs(pack, count=1, **options):
    with packfmt.Loader(pack, 8, **options) as loader:
        return [list(loader) for _ in range(count)]


def on_shards(fault):
    return lambda method, path: fault if "shard-" in path else None


def test_a_store_gives_the_local_packs_records_and_batches(url_of, photo_pack, h264_pack, video_pack):
    clip = {"clip": packfmt.Clip(3), "crop": CROP}
    weighted = {"crop": CROP, "weights": np.arange(60) ** 4, "rank": 1, "world_size": 2}
    for local, options in ((photo_pack, {"crop": CROP}), (photo_pack, weighted), (h264_pack, clip), (video_pack, clip)):
        pack = packfmt.open(url := url_of(local))
        np.testing.assert_equal(epochs(url, 2, **options), epochs(local, 2, **options))
        np.testing.assert_equal(
            [list(pack), pack[3], pack.info()], [list(local), local[3], local.info() | {"path": url}]
        )


def test_a_state_moves_between_a_folder_and_a_store(url_of, photo_pack):
    with (
        packfmt.Loader(photo_pack, 8, decode=False) as here,
        packfmt.Loader(url_of(photo_pack), 8, decode=False) as there,
    ):
        batches = iter(here)
        next(batches)
        there.load_state_dict(here.state_dict())
        assert indices_of(there) == indices_of(batches)


def test_requests_overlap_within_and_across_units(store, url_of, tmp_path):
    pack = packfmt.open(url_of(number_pack(tmp_path / "p", 640, padding=4000)))
    store.delay = 0.1
    store.forget()
    with packfmt.Loader(pack, 64) as loader:
        assert sorted(indices_of(loader)) == list(range(640))
        stats = loader.stats()
    assert (store.most_at_once > 8, stats.requests >= 32, stats.bytes_from_store >= 640 * 4000) == (True, True, True)
    assert ("The store gave" in repr(stats), "The store sets the pace" in repr(stats)) == (True, True)


def test_a_datasets_batch_is_fetched_at_once(store, url_of, photo_pack, small_requests):
    torch = pytest.importorskip("torch")
    dataset = packfmt.torch.Dataset(url_of(photo_pack), decode=False)
    sampler, store.delay = packfmt.torch.WindowSampler(dataset, batch_size=30), 0.1
    store.forget()
    assert (sorted(itertools.chain(*sampler)), store.requests) == (list(range(60)), [])
    samples = itertools.chain(*torch.utils.data.DataLoader(dataset, batch_size=60, collate_fn=list))
    assert (list(samples), store.most_at_once > 8) == ([photo_pack.raw(n) for n in range(60)], True)


def test_arrays_are_read_and_never_downloaded_whole(store, url_of, tmp_path):
    np.save(tmp_path / "x.npy", rows := np.arange(2_000_000.0).reshape(-1, 1000))
    pack = packfmt.open(url := url_of(packfmt.build(tmp_path / "x.npy", tmp_path / "p", labels=np.arange(2000))))
    store.forget()
    assert (np.array_equal(pack.mmap("x")[[5, 900]], rows[[5, 900]]), pack.mmap("label")[7]) == (True, 7)
    assert sum(store.sizes) < rows.nbytes / 10
    pytest.importorskip("torch")
    with pytest.raises(packfmt.PackError, match="lies in a store"):
        _ = packfmt.torch.TensorDataset(url).tensors
    assert packfmt.torch.TensorDataset(url)[3][0].tolist() == rows[3].tolist()


def test_dali_reads_a_store(store, photo_pack):
    pytest.importorskip("nvidia.dali")
    packs = packfmt.copy(photo_pack, store.s3("p")), photo_pack
    there, here = (
        [b["image"].numpy().copy() for b in packfmt.dali.Loader(one, 8, crop=CROP, device="cpu")] for one in packs
    )
    np.testing.assert_equal(there, here)


def test_every_command_that_reads_takes_a_url(store, url_of, photos, photo_pack, tmp_path):
    url = url_of(photo_pack)
    assert json.loads(command("info", url, "--json"))["records"] == 60
    assert "is sound" in command("verify", url)
    for number, pack in enumerate((photo_pack.path, url)):
        (out := tmp_path / str(number)).mkdir()
        command("preview", pack, out / "sheet.png")
        command("build", photos, out / "built", "--classes", pack)
        for name in ("extract", "repair", "merge", "copy"):
            command(name, pack, out / name)
    assert files_in(tmp_path / "0") == files_in(tmp_path / "1")


def test_verify_fetches_each_byte_about_once(store, url_of, tmp_path):
    url = url_of(pack := number_pack(tmp_path / "p", 20_000, padding=400))
    store.forget()
    assert (packfmt.verify(url).ok, sum(store.sizes) < 1.2 * pack.info()["bytes"]) == (True, True)


def test_the_doctor_measures_a_store_and_a_cache(store, photo_pack, tmp_path, monkeypatch):
    for module in ("measuring", "pack_trials"):
        monkeypatch.setattr(f"packfmt.doctor.{module}.TRIAL_SECONDS", 0.1)
    url, store.delay = packfmt.copy(photo_pack, store.s3("p")).path, 0.02
    report = diagnose(url)
    assert (report["filesystem"]["family"], report["first_byte_seconds"] >= 0.02) == ("store", True)
    assert ("`cache_dir`" in report_text(report), report["cached_share"]) == (True, 0)
    epochs(url, decode=False, cache_dir=tmp_path)
    assert "it holds 100% of this pack" in command("doctor", url, "--cache-dir", tmp_path)


@pytest.mark.parametrize("protocol", ["memory", "zip", "file"])
def test_other_file_systems_of_fsspec(photo_pack, tmp_path, protocol):
    url = f"{protocol}://{tmp_path}/p"
    if protocol == "zip":
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            for name, data in files_in(photo_pack.path).items():
                archive.writestr(f"inner/{name}", data)
        url = f"zip://inner::{tmp_path}/all.zip"
    else:
        packfmt.copy(photo_pack, url)
    np.testing.assert_equal(epochs(url, crop=CROP), epochs(photo_pack, crop=CROP))


@pytest.mark.parametrize("fault", ["reset", "cut", "short", "flip", "silence", 408, 429, 500, 502, 503])
def test_a_passing_fault_costs_nothing(store, url_of, photo_pack, monkeypatch, fault):
    monkeypatch.setattr(clients, "_SECONDS_OF_SILENCE", 0.3 if fault == "silence" else 15)
    url, failed = url_of(photo_pack), []

    def once_for_each_file(method, path):
        if (method, path) not in failed and (fault != "flip" or "shard-" in path):
            failed.append((method, path))
            return fault
        return None

    store.fault = once_for_each_file
    np.testing.assert_equal(epochs(url, decode=False, on_error="skip"), epochs(photo_pack, decode=False))
    assert len(failed) > 2


def test_a_loop_outlasts_an_outage(store, url_of, photo_pack):
    with packfmt.Loader(url_of(photo_pack), 8, decode=False) as loader:
        back_at = functools.cache(lambda: time.monotonic() + 0.5)
        store.fault = lambda method, path: "reset" if time.monotonic() < back_at() else None
        np.testing.assert_equal([list(loader)], epochs(photo_pack, decode=False))
        assert (loader.stats().retries > 0, "were made again" in repr(loader.stats())) == (True, True)


@pytest.mark.parametrize(("fault", "cause"), [(503, "status 503"), ("short", "the answer has"), ("reset", "Error")])
def test_a_store_that_stays_away_is_an_error_and_no_damage(store, url_of, photo_pack, monkeypatch, fault, cause):
    monkeypatch.setenv("PACKFMT_STORE_SECONDS", "0.2")
    pack, store.fault = packfmt.open(url := url_of(photo_pack)), on_shards(fault)
    for use in (lambda: epochs(pack, decode=False, on_error="skip"), lambda: pack[0], lambda: packfmt.verify(url)):
        with pytest.raises(packfmt.UnavailableError, match=f"shard-.* has been unavailable for .*{cause}"):
            use()


def test_closing_a_loader_ends_its_retries(store, url_of, tmp_path):
    loader = packfmt.Loader(url_of(number_pack(tmp_path / "p", 4000, padding=8000)), 1, shuffle=False)
    served = itertools.count()
    store.fault = lambda method, path: 503 if next(served) > 1 else None
    next(batches := iter(loader))
    while not loader.stats().retries:
        time.sleep(0.01)
    loader.close()
    assert [thread for thread in threading.enumerate() if thread.name.startswith("packfmt")] == []
    del batches


def test_real_damage_is_named_and_may_be_skipped(url_of, tmp_path):
    number_pack(tmp_path / "p", 400, padding=4000, shard_size="400KB")
    first, second, *_ = sorted((tmp_path / "p").glob("shard-*"))
    flip_bit(first, 100)
    second.unlink()
    url = url_of(tmp_path / "p")
    assert packfmt.verify(url).damaged_records == packfmt.verify(tmp_path / "p").damaged_records
    with pytest.raises(packfmt.CorruptError, match=r"repair \S+ p\.repaired"):
        epochs(url)
    with pytest.warns(packfmt.PackWarning, match="Skipped a record"):
        np.testing.assert_equal(epochs(url, on_error="skip"), epochs(tmp_path / "p", on_error="skip"))


def test_each_way_to_go_wrong_has_its_own_message(store, photo_pack, monkeypatch):
    url = packfmt.copy(photo_pack, f"s3://{stores.PRIVATE}/{store.prefix}").path

    def error(*arguments):
        return command(*arguments, status=1)

    for arguments in (("info", "s3://nothing/p"), ("copy", photo_pack.path, "s3://nothing/p")):
        assert "the bucket does not exist" in error(*arguments)
    for missing in (store.s3("none"), store.http("none")):
        assert "has no packfmt manifest.json" in error("info", missing)
    assert "access is refused" in error("info", url.replace("s3:/", store.url))
    packfmt.copy(photo_pack, store.s3("p"))
    store.fault = lambda method, path: "no ranges"
    assert "does not answer requests for ranges" in error("info", store.http("p"))
    store.fault = lambda method, path: None
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "access is refused" in error("info", url)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "there are no credentials" in error("info", url)
    assert len(packfmt.open(store.s3("p"), storage_options={"anon": True})) == 60
    assert "fsspec knows no 'made-up'" in command("info", "made-up://p", status=2)


def test_a_store_that_has_never_answered_is_given_up_sooner(store, monkeypatch):
    monkeypatch.setattr(retrying, "_SECONDS_IF_NEVER_REACHED", 0.1)
    store.fault = lambda method, path: "reset"
    assert re.search(r"has been unavailable for \d s", command("info", store.http("p"), status=1))


@pytest.fixture(params=["options", "password", "query"])
def with_credentials(request, store, photo_pack, monkeypatch):
    """Arguments for `open`, with the word "secret" in what must not be seen."""
    packfmt.copy(photo_pack, store.s3("p"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    if request.param == "options":
        return {"path": store.s3("p"), "storage_options": {"key": stores.KEY, "secret": stores.SECRET}}
    store.fault = lambda method, path: "no login"
    url = store.http("p")
    return {"path": url.replace("//", "//me:secret@") if request.param == "password" else url + "?token=secret"}


def test_credentials_are_never_shown_or_saved(store, with_credentials, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("PACKFMT_STORE_SECONDS", "0")
    pack = packfmt.open(**with_credentials)
    with packfmt.Loader(pack, 8, decode=False) as loader:
        assert len(indices_of(loader)) == 60
        seen = [pack, pack.path, pack.info(), loader.stats(), loader.state_dict(), pickle.dumps(loader)]
    seen += [packfmt.verify(**with_credentials), pickle.dumps(pack)]
    assert copy.deepcopy(pack).raw(0) == pack.raw(0)
    for fault in (403, 404, 418, 503, "reset"):
        store.fault = lambda method, path, fault=fault: fault
        for use in (lambda: pack[0], lambda: packfmt.open(**with_credentials)):
            with pytest.raises(packfmt.PackError) as caught:
                use()
            seen += traceback.format_exception(caught.value)
    assert "secret" not in repr(seen) + caplog.text


def test_the_command_shows_no_secret_that_is_given_wrongly(store, monkeypatch):
    url = store.http("p").replace("//", "//me:secret@")
    output = command("info", "s3://key:secret@bucket/p", status=2) + command("info", "p", url, status=2)
    output += command("info", url.replace("secret", "secret?secret"), status=2)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "secret\n")
    output += command("info", store.s3("p"), status=1)
    assert ("secret" in output, "unavailable" in output, store.requests) == (False, False, [])


def read_in_a_child(pack, results):
    results.put([pack.raw(5), indices_of(packfmt.Loader(pack, 8, decode=False))])


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_make_their_own_connections(with_credentials, photo_pack, method):
    pack, context = packfmt.open(**with_credentials), multiprocessing.get_context(method)
    expected, results = [photo_pack.raw(5), indices_of(epochs(photo_pack, decode=False)[0])], context.Queue()
    with packfmt.Loader(pack, 8, decode=False) as busy:
        next(batches := iter(busy))
        (child := context.Process(target=read_in_a_child, args=(pack, results), daemon=True)).start()
        assert (results.get(timeout=60), len(indices_of(batches)), pack.raw(5)) == (expected, 52, expected[0])
    child.join()


def test_a_pickle_without_its_credentials_says_so(store, photo_pack):
    url = packfmt.copy(photo_pack, store.s3("p")).path
    packs = [packfmt.open(url), packfmt.open(url, storage_options={"key": stores.KEY, "secret": stores.SECRET})]
    script = "import pickle, sys\nfor _ in 'ab': print(pickle.load(sys.stdin.buffer)[0]['label'])"
    result = subprocess.run(
        [sys.executable, "-c", script], input=b"".join(map(pickle.dumps, packs)), capture_output=True
    )
    assert (int(result.stdout), b"which a pickle does not carry" in result.stderr) == (photo_pack[0]["label"], True)


def test_a_resumed_copy_aborts_the_upload_that_was_killed(store, photo_pack):
    files, url = stores.files_at(store.store_port), store.s3("p")
    bucket, folder, _ = files.split_path(url)
    key = f"{folder}/{min(Path(photo_pack.path).glob('shard-*')).name}"
    files.pipe_file(f"{url}/{COPY_JOURNAL}", b'{"index": "another"}')
    files.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
    assert files.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key)["Uploads"]
    packfmt.copy(photo_pack, url)
    assert not files.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=key).get("Uploads")
