"""`packfmt copy`, and builds to a URL."""

import errno
import os
import shutil

import pytest
import stores
from helpers import command, files_in, flip_bit, number_pack

import packfmt
from packfmt.storage import durable
from packfmt.writing import destinations


@pytest.fixture
def source(tmp_path):
    """Four shards."""
    return number_pack(tmp_path / "src", 400, padding=1000, shard_size="110KB").path


def in_store(store, url):
    files = stores.files_at(store.store_port)
    found = files.cat(files.ls(url))
    return {path.rpartition("/")[2]: data for path, data in found.items()}


def uploads(store):
    return [path.rpartition("/")[2] for method, path in store.requests if method == "PUT" and "copy.json" not in path]


def test_a_pack_goes_between_any_two_places_unchanged(store, source, tmp_path):
    assert "400 records, " in command("copy", source, store.s3("a"))
    assert uploads(store)[-1] == "manifest.json"
    packfmt.copy(store.http("a"), store.s3("b"))
    packfmt.copy(store.s3("b"), tmp_path / "c")
    copied = packfmt.copy(packfmt.open(tmp_path / "c"), tmp_path / "d")
    assert files_in(source) == in_store(store, store.s3("a")) == in_store(store, store.s3("b")) == files_in(copied)
    assert (copied.records, copied.shards, copied.resumed) == (400, 4, False)


@pytest.mark.parametrize("step", range(1, 11))
def test_a_local_copy_resumes_after_any_step(source, tmp_path, monkeypatch, step):
    written, seal = [], durable.NewFile.seal

    def failing(self, path, **options):
        written.append(os.path.basename(path))
        if len(written) == step:
            raise OSError(errno.ENOSPC, "No space left")
        seal(self, path, **options)

    monkeypatch.setattr(durable.NewFile, "seal", failing)
    if step <= 8:
        assert "Free some space" in command("copy", source, tmp_path / "p", status=1)
        assert not (tmp_path / "p").exists()
    command("copy", source, tmp_path / "p")
    assert (files_in(tmp_path / "p"), sorted(os.listdir(tmp_path))) == (files_in(source), ["p", "src"])
    assert sum(name.startswith("shard") for name in written) <= 5


def test_an_upload_resumes_and_is_no_pack_until_it_is_whole(store, source, monkeypatch):
    monkeypatch.setenv("PACKFMT_STORE_SECONDS", "0")
    store.fault = lambda method, path: 403 if "shard-00002" in path else None
    assert "access is refused" in command("copy", source, store.s3("p"), status=1)
    assert "its copy has not finished" in command("info", store.s3("p"), status=1)
    store.fault = lambda method, path: 403 if method == "DELETE" else None
    store.forget()
    command("copy", source, store.s3("p"), status=1)
    assert [name[:11] for name in uploads(store)[:2]] == ["shard-00002", "shard-00003"]
    store.fault = lambda method, path: None
    store.forget()
    assert (packfmt.copy(source, store.s3("p")).resumed, uploads(store)) == (True, [])
    assert in_store(store, store.s3("p")) == files_in(source)


def test_an_upload_outlasts_faults(store, source):
    store.fault = lambda method, path: {3: 503, 6: "reset"}.get(len(store.requests) % 9)
    packfmt.copy(source, store.s3("p"))
    assert in_store(store, store.s3("p")) == files_in(source)


@pytest.mark.parametrize("name", ["shard-00000-*", "shard-00001-*", "shard-00002-*", "index-*"])
@pytest.mark.posix
def test_damage_is_not_copied_and_harms_no_sound_copy(source, tmp_path, name):
    spread = "--spread", tmp_path / "shards"
    sound = files_in(packfmt.copy(source, tmp_path / "sound", spread=spread[1]))
    flip_bit(next((tmp_path / "src").glob(name)), 40)
    assert f"{tmp_path}/src/{name[:-1]}" in command("copy", source, tmp_path / "p", status=1)
    command("copy", source, tmp_path / "p", *spread, status=1)
    command("copy", source, tmp_path / "sound", *spread, "--overwrite")
    assert ((tmp_path / "p").exists(), files_in(tmp_path / "sound")) == (False, sound)


def test_a_destination_that_changes_bytes_is_found_out(source, tmp_path, monkeypatch):
    write = durable.NewFile.write
    with monkeypatch.context() as patch:
        patch.setattr(
            destinations.NewFile, "write", lambda self, data: write(self, bytes(data).replace(b"\0", b"1", 1))
        )
        assert "is not what was written" in command("copy", source, tmp_path / "p", status=1)
    assert files_in(packfmt.copy(source, tmp_path / "p")) == files_in(source)


def test_what_is_in_a_store_is_replaced_only_if_asked_and_stays_for_its_readers(store, source, photo_pack):
    reader = packfmt.open(url := packfmt.copy(source, store.s3("p")))
    assert "Use --overwrite" in command("copy", photo_pack.path, url.path, status=1)
    for _ in range(2):  # the second changes nothing, and so removes nothing
        packfmt.copy(photo_pack, url, overwrite=True)
    assert (len(packfmt.open(url)), len(list(reader))) == (60, 400)
    stores.files_at(store.store_port).pipe(store.s3("mine/manifest.json"), b"{}")
    assert "is not a pack, so it is left alone" in command("copy", source, store.s3("mine"), "--overwrite", status=1)
    stores.files_at(store.store_port).call_s3("put_object", Bucket=stores.PUBLIC, Key=f"{store.prefix}/empty/")
    assert packfmt.copy(source, store.s3("empty")).records == 400
    assert "cannot be written" in command("copy", source, store.http("q"), status=2)


def test_only_what_is_new_is_uploaded_again(store, source, tmp_path):
    packfmt.copy(source, store.s3("p"))
    number_pack(tmp_path / "src", 10, append=True)
    store.forget()
    command("copy", source, store.s3("p"), "--overwrite")
    assert ([name[:5] for name in uploads(store)], len(packfmt.open(store.s3("p")))) == (
        ["shard", "index", "manif"],
        410,
    )


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.posix
def test_shards_are_spread_evenly_and_gathered_again(source, tmp_path, in_place):
    files, dst = files_in(source), tmp_path / ("src" if in_place else "p")
    command("copy", source, dst, "--spread", tmp_path / "other/shards", *["--overwrite"] * in_place)
    links = sorted(path.name for path in dst.iterdir() if path.is_symlink())
    assert (len(links), sorted(os.listdir(tmp_path / "other/shards"))[1:], files_in(dst)) == (2, links, files)
    assert "shards of another pack" in command("copy", dst, tmp_path / "other/shards", "--overwrite", status=1)
    assert "only some shards" in command("info", tmp_path / "other/shards", status=1)
    packfmt.copy(dst, tmp_path / "whole")
    assert (files_in(tmp_path / "whole"), any(map(os.path.islink, (tmp_path / "whole").iterdir()))) == (files, False)
    (tmp_path / "other").rename(tmp_path / "gone")
    assert "a disk that is not mounted" in command("verify", dst, status=1)


@pytest.mark.parametrize("place", ["folder", pytest.param("spread", marks=pytest.mark.posix), "store"])
def test_a_resumed_copy_mends_what_was_damaged_meanwhile(request, source, tmp_path, place):
    store = request.getfixturevalue("store") if place == "store" else None
    dst, spread = store.s3("p") if store else tmp_path / "p", [tmp_path / "shards"] * (place == "spread")
    (last := max((tmp_path / "src").glob("shard-*"))).rename(tmp_path / "away")
    with pytest.raises(packfmt.CorruptError, match="missing"):
        packfmt.copy(source, dst, spread=spread)
    (tmp_path / "away").rename(last)
    for shard in sorted((tmp_path / "src").glob("shard-*"))[:3]:
        if store:
            stores.files_at(store.store_port).pipe(f"{dst}/{shard.name}", shard.read_bytes().replace(b"\0", b"1", 99))
        else:
            flip_bit(tmp_path / "p.partial/pack" / shard.name, 100)
    assert packfmt.copy(source, dst, spread=spread).resumed
    assert (in_store(store, dst) if store else files_in(dst)) == files_in(source)


def version(tmp_path, number):
    """A pack of four shards, which no other version has."""
    return number_pack(tmp_path / f"v{number}", 400, padding=1000, shard_size="110KB", seed=number + 1).path


def shards_in(*folders):
    return {name for folder in folders for name in os.listdir(folder) if name.startswith("shard")}


def test_a_store_keeps_only_the_pack_that_was_replaced_last(store, tmp_path):
    first, second, third = (version(tmp_path, number) for number in range(3))
    packfmt.copy(first, url := store.s3("p"))
    stores.files_at(store.store_port).pipe(f"{url}/README", b"mine")
    reader = packfmt.open(packfmt.copy(second, url, overwrite=True))
    store.fault = lambda method, path: 403 if method == "DELETE" and "copy.json" in path else None
    command("copy", third, url, "--overwrite", status=1)
    store.fault = lambda method, path: None
    packfmt.copy(third, url, overwrite=True)
    assert in_store(store, url) == files_in(second) | files_in(third) | {"README": b"mine"}
    assert list(reader) == list(packfmt.open(second))


@pytest.mark.posix
def test_an_overwrite_removes_spread_shards_once_no_reader_uses_them(source, tmp_path):
    dst, far = tmp_path / "p", tmp_path / "shards"
    reader = packfmt.open(packfmt.copy(source, dst, spread=far))
    packfmt.copy(version(tmp_path, 0), dst, spread=far, overwrite=True)
    assert (list(reader), len(shards_in(far))) == (list(packfmt.open(source)), 4)
    reader.close()
    packfmt.copy(latest := version(tmp_path, 1), dst, spread=far, overwrite=True)
    assert (shards_in(dst, far), len(shards_in(far))) == (shards_in(latest), 2)
    packfmt.copy(dst, dst, spread=tmp_path / "elsewhere", overwrite=True)
    assert (shards_in(far), files_in(dst)) == (set(), files_in(latest))
    number_pack(dst, 1, overwrite=True)
    assert shards_in(tmp_path / "elsewhere") == set()


@pytest.mark.posix
def test_the_spread_shards_of_a_copy_that_is_given_up_are_removed(source, tmp_path):
    max((tmp_path / "src").glob("shard-*")).unlink()
    command("copy", source, tmp_path / "p", "--spread", far := tmp_path / "shards", status=1)
    assert shards_in(far)
    command("copy", latest := version(tmp_path, 0), tmp_path / "p", "--spread", far)
    assert shards_in(far) < shards_in(latest)


@pytest.mark.parametrize("how", ["copy", "move", "cp -r", "lost note"])
@pytest.mark.posix
def test_shards_that_another_pack_links_to_stay(source, tmp_path, how):
    dst, far, other = tmp_path / "p", tmp_path / "shards", tmp_path / ("other" if how == "cp -r" else "afar/other")
    packfmt.copy(source, dst if how in ("move", "cp -r") else other, spread=far)
    if how == "move":
        os.renames(dst, other)
    elif how == "cp -r":
        shutil.copytree(dst, other, symlinks=True)
    elif how == "lost note":
        (far / "packfmt-shards.txt").unlink()
    packfmt.copy(source, dst, spread=far, overwrite=True)
    number_pack(dst, 1, overwrite=True)
    assert files_in(other) == files_in(source)
    number_pack(other, 1, overwrite=True)
    assert len(shards_in(far)) == (0 if how in ("copy", "move") else 2)


@pytest.mark.posix
def test_a_renamed_pack_takes_its_shards_with_it_and_a_copy_of_its_links_does_not(source, tmp_path):
    far, renamed, links = tmp_path / "shards", tmp_path / "afar/renamed", tmp_path / "backups/p"
    packfmt.copy(source, tmp_path / "p", spread=far)
    shutil.copytree(tmp_path / "p", links, symlinks=True)
    os.renames(tmp_path / "p", renamed)
    number_pack(links, 1, overwrite=True)
    assert files_in(renamed) == files_in(source)
    number_pack(renamed, 1, overwrite=True)
    assert shards_in(far) == set()


def test_a_merge_over_its_own_source_leaves_no_old_file(source, tmp_path):
    before = shards_in(source)
    assert packfmt.merge(source, source, seed=3, overwrite=True).records == 400
    assert (shards_in(source) & before, len(os.listdir(source))) == (set(), 3)


def test_open_packs_are_merged_verified_and_repaired(source, tmp_path):
    pack = packfmt.open(source)
    assert (packfmt.verify(pack).ok, packfmt.repair(pack, tmp_path / "mended").records) == (True, 400)
    other = version(tmp_path, 0)
    expected, both = files_in(packfmt.merge([source, other], tmp_path / "of paths")), packfmt.concat([pack, other])
    for number, packs in enumerate(([pack, other], both)):
        assert files_in(packfmt.merge(packs, tmp_path / str(number))) == expected
    for job in (packfmt.copy, packfmt.repair, lambda pack, dst: packfmt.verify(pack)):
        with pytest.raises(packfmt.UsageError, match="takes a whole pack, and this is a subset"):
            job(pack[:5], tmp_path / "p")
    with pytest.raises(packfmt.UsageError, match="this is a concatenation"):
        packfmt.verify(both)
    number_pack(source, 1, overwrite=True)
    with pytest.raises(packfmt.PackError, match="has changed since it was opened"):
        packfmt.verify(pack)


def test_wrong_uses_of_copy(source, tmp_path):
    many = [tmp_path / str(number) for number in range(4)]
    for arguments, options, message in (
        ((source, tmp_path / "p"), {"spread": many}, "4 shards, too few for 5 folders"),
        ((source, tmp_path / "p"), {"spread": tmp_path / "p/inner"}, "outside DST"),
        ((source, tmp_path / "p"), {"spread": source}, "is a pack, and could lose"),
        ((source, "memory://p?x"), {}, "which only HTTP takes"),
        ((source, "memory://p"), {"spread": many}, "DST is a URL"),
        ((source, tmp_path / "p"), {"storage_options": {"anon": True}}, "neither path is one"),
        ((packfmt.open(source)[:5], tmp_path / "p"), {}, "takes a whole pack"),
        ((source, source), {}, "Use --overwrite to replace it, or choose"),
    ):
        with pytest.raises(packfmt.PackError, match=message):
            packfmt.copy(*arguments, **options)
    assert os.listdir(tmp_path) == ["src"]


def test_a_build_to_a_url_is_the_local_one_and_leaves_nothing(store, photos, photo_pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert packfmt.build(photos, store.s3("p"), dry_run=True).records == 60
    summary = packfmt.build(photos, store.s3("p"), shard_size="40KiB")
    assert (summary.path, in_store(store, summary.path)) == (store.s3("p"), files_in(photo_pack.path))
    assert len(packfmt.open(packfmt.merge([summary, photo_pack.path], store.s3("merged")))) == 120
    assert "already exists" in command("build", "not even looked at", store.s3("p"), status=1)
    assert "cannot be appended to" in command("build", photos, store.s3("p"), "--append", status=2)
    assert os.listdir() == []


def test_a_build_whose_upload_fails_is_not_built_again(store, photos, photo_pack, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = "build", photos, store.s3("p"), "--shard-size", "40KiB"
    store.fault = lambda method, path: 403 if "shard-00001" in path else None
    command(*arguments, status=1)
    store.fault = lambda method, path: None
    monkeypatch.setattr("packfmt.building.job.Job.run", None)
    command(*arguments)
    assert (in_store(store, store.s3("p")), os.listdir()) == (files_in(photo_pack.path), [])
