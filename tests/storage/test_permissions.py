"""No copy of a pack can be read by more people than the pack."""

import contextlib
import os
import re
import shutil
import stat
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from helpers import command, jpeg

import packfmt

NOBODY, TEAM = 65534, 4321
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")


@pytest.fixture
def top():
    """A folder that all may enter, unlike pytest's."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)


def write(path, first=0, **options):
    with packfmt.Writer(path, {"image": packfmt.Image(), "key": str}, shard_size=1, **options) as writer:
        for n in range(first, first + 3):
            writer.write({"image": jpeg(n), "key": f"{n}.jpg"})
    return path


def change_mode(pack, files, folder):
    for path in pack.iterdir():
        path.chmod(files)
    pack.chmod(folder)
    return pack


def files_with_data(*places):
    found = [path for place in places for path in (place, *place.rglob("*")) if path.is_file()]
    return [path for path in found if path.stat().st_size and path.name != "packfmt-shards.txt"]


def modes(*places):
    return {stat.S_IMODE(path.stat().st_mode) for path in files_with_data(*places)}


def all_copies(source, out):
    """Into folders that are new, and into some that all may enter."""
    for name in ("empty", "far", "empty-files"):
        (out / name).mkdir(parents=True)
    packfmt.copy(source, out / "copy")
    packfmt.copy(source, out / "empty", spread=out / "far")
    packfmt.merge([write(out.with_name("public"), 3, overwrite=True), source], out / "merged")
    packfmt.copy(source, write(out / "replaced", 1), overwrite=True)
    packfmt.copy(source, write(out / "equal"), overwrite=True)
    packfmt.repair(source, out / "repaired")
    packfmt.build(packfmt.open(source), out / "built", schema=packfmt.open(source).schema)
    packfmt.extract(source, out / "files")
    packfmt.extract(source, out / "empty-files")
    packfmt.preview(source, out / "sheet.png")
    return out


@contextlib.contextmanager
def as_nobody():
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.parametrize("private_by", ["nothing", "files", "folder", "outer folder", "one shard"])
def test_copies_are_as_private_as_their_source(top, private_by):
    source = write(top / "home/p")
    closed = {"files": source.iterdir(), "folder": [source], "outer folder": [source.parent]}
    for path in closed.get(private_by, [min(source.glob("shard-*"))] * (private_by == "one shard")):
        path.chmod(path.stat().st_mode & 0o700)
    out = all_copies(source, top / "out")
    assert modes(out) == {0o644 if private_by == "nothing" else 0o600}
    assert {stat.S_IMODE((out / name).stat().st_mode) for name in ("copy", "files")} == {
        0o755 if private_by == "nothing" else 0o700
    }


def test_a_build_from_a_torch_dataset_is_as_private_as_its_packs(top):
    data = pytest.importorskip("torch.utils.data")
    from packfmt.torch import Dataset, ImageFolder, TensorDataset

    for name in ("private", "public"):
        with packfmt.Writer(top / name, {"image": packfmt.Image(), "label": int}) as writer:
            writer.write({"image": jpeg(0), "label": 0})
    (top / "private").chmod(0o700)
    for name, mode in (("private", 0o600), ("public", 0o644)):
        datasets = [Dataset(top / name), ImageFolder(top / name), TensorDataset(top / name, ["label"])]
        subset = data.Subset(datasets[0], [0])
        datasets += [subset, data.ConcatDataset([Dataset(top / "public"), subset]), data.StackDataset(a=subset)]
        for number, dataset in enumerate(datasets):
            built = top / f"{name}-{number}"
            packfmt.build(dataset, built, schema={"n": int}, convert=lambda item: {"n": 1}, workers=1)
            assert modes(built) == {mode}


@pytest.mark.parametrize("page", ["docs/storage.md", "CHANGELOG.md"])
def test_the_manuals_command_shares_a_spread_copy_and_nothing_else(top, page):
    for first, name in enumerate(("shared", "secret")):
        source = change_mode(write(top / f"{name}-source", 3 * first), 0o600, 0o700)
        packfmt.copy(source, top / name, spread=top / "far")
    advice = re.search("`(chmod .*?)`", (Path(__file__).parents[2] / page).read_text())[1]
    subprocess.run(advice.replace("COPY", "shared"), shell=True, cwd=top, check=True)
    assert (modes(top / "shared"), modes(top / "secret")) == ({0o644}, {0o600})


def test_a_copy_behind_the_same_private_folder_is_an_ordinary_one(top):
    """A container that mounts it may run as another user."""
    top.chmod(0o700)
    assert modes(all_copies(write(top / "p"), top / "out")) == {0o644}


def test_the_umask_still_counts(top):
    source = write(top / "p")
    os.umask(0o027)
    assert modes(all_copies(source, top / "out")) == {0o640}


@needs_root
def test_a_group_keeps_its_access_and_no_other_gains_any(top):
    source = write(top / "p")
    shutil.chown(change_mode(source, 0o644, 0o750), group=TEAM)
    out = all_copies(source, top / "out")
    (out / "sheet.png").unlink()
    assert (modes(out), {path.stat().st_gid for path in files_with_data(out)}) == ({0o640}, {TEAM})
    shutil.chown(other := change_mode(write(top / "q"), 0o644, 0o750), group=TEAM + 1)
    assert modes(Path(packfmt.merge([source, other], top / "both"))) == {0o600}
    shutil.chown(source, NOBODY)
    top.chmod(0o777)
    with as_nobody():  # who is not in the team, and so cannot give it the copy
        assert modes(Path(packfmt.copy(source, top / "theirs"))) == {0o600}


def give_new_files_to(folder, group):
    """As `setfacl -d -m g:GROUP:rx,g::-,o::-` does."""
    entries = [(1, 7, -1), (4, 0, -1), (8, 5, group), (16, 5, -1), (32, 0, -1)]
    folder.mkdir()
    try:
        acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
        os.setxattr(folder, "system.posix_acl_default", acl)
    except (OSError, AttributeError):
        pytest.skip("this file system has no POSIX ACLs")
    return folder


def test_an_access_control_list_is_neither_lost_nor_widened(top):
    ours, theirs = give_new_files_to(top / "ours", TEAM), give_new_files_to(top / "theirs", TEAM + 1)
    write(write(ours / "p"), 3, append=True)
    for folder in (ours, theirs):
        packfmt.copy(ours / "p", folder / "copy")
    assert (modes(ours), modes(theirs)) == ({0o640}, {0o600})  # the group's bits are the ACL's mask


@pytest.mark.parametrize("how", ["append", "overwrite"])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_a_pack_that_is_written_again_keeps_its_readers(top, how, mode):
    pack = change_mode(write(top / "p"), mode, 0o755)
    with packfmt.Writer(pack, {"image": packfmt.Image(), "key": str}, shard_size=1, **{how: True}) as writer:
        writer.write_batch({"image": [jpeg(7), jpeg(8), jpeg(9)], "key": ["a", "b", "c"]})
        assert modes(pack) == {mode, 0o600}
    assert modes(pack) == {mode}


@needs_root
def test_root_does_not_lock_the_owner_out_by_appending(top):
    top.chmod(0o777)
    with as_nobody():
        pack = change_mode(write(top / "p"), 0o600, 0o700)
    write(pack, 3, append=True)
    with as_nobody():
        assert packfmt.verify(pack).records == 6


def test_a_private_copy_takes_no_shard_from_a_public_pack(top):
    packfmt.copy(source := write(top / "p"), top / "public", spread=top / "far")
    packfmt.copy(change_mode(source, 0o600, 0o700), top / "private", spread=top / "far")
    assert modes(top / "public") == {0o644}


def test_unfinished_work_is_private(top):
    source = change_mode(write(top / "p"), 0o644, 0o700)
    max(source.glob("shard-*")).unlink()
    (top / "out/empty").mkdir(parents=True)
    for name in ("new", "empty"):
        command("copy", source, top / "out" / name, "--spread", top / "out" / f"{name}.shards", status=1)
    assert modes(top / "out") == {0o600}


def test_what_needs_credentials_is_private_and_so_is_an_uploads_stand_in(store, top, monkeypatch):
    monkeypatch.chdir(top)
    monkeypatch.setenv("NETRC", str(top / "netrc"))
    url = packfmt.copy(source := write(top / "p"), store.s3("p")).path
    assert modes(Path(packfmt.copy(url, "signed"))) == {0o600}
    assert modes(Path(packfmt.copy(url, "anonymous", storage_options={"anon": True}))) == {0o644}
    assert modes(Path(packfmt.copy(store.http("p"), "http"))) == {0o644}
    assert modes(Path(packfmt.copy(store.http("p") + "?token=x", "token"))) == {0o600}
    list(packfmt.Loader(url, 3, cache_dir="cache"))
    assert (modes(*top.glob("cache/*/*/shard-*")), next(top.glob("cache/*")).stat().st_mode & 0o77) == ({0o600}, 0)
    store.fault = lambda method, path: 403 if "shard-" in path else None
    command("merge", source, store.s3("q"), status=1)
    assert modes(*top.glob("*.upload*")) == {0o600}


@needs_root
@pytest.mark.parametrize("folder", [".", "made/by/the/first"])
def test_two_users_share_a_cache_dir_and_not_their_records(top, folder):
    def hit_rate():
        for _ in range(2):
            with packfmt.Loader(pack, 3, cache_dir=top / folder) as loader:
                list(loader)
        return loader.stats().cache_dir_hit_rate

    pack = write(top / "p")
    top.chmod(0o1777)
    assert hit_rate() == 1
    with as_nobody():
        assert hit_rate() == 1
        with pytest.raises(PermissionError):
            os.listdir(top / folder / "packfmt-0")
    shutil.chown(top / folder / "packfmt-0", NOBODY)
    with pytest.raises(packfmt.PackError, match="belongs to another user"):
        hit_rate()
