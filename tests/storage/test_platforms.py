"""What Windows and macOS do otherwise. `make test-windows` runs the tests for Windows."""

import os
import sys
import threading

import pytest
from helpers import jpeg, run_python

import packfmt
from packfmt.codecs import libraries

on_windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows")


@on_windows
def test_extract_avoids_the_names_that_windows_reserves_or_changes(tmp_path):
    keys = ["aux.jpg", "NUL/a.jpg", "com1.x/a.jpg", "dot./a.jpg", "a:b.jpg", "A.jpg", "a.jpg", "../auxin.jpg"]
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image(), "key": str}) as writer:
        writer.write_batch({"image": [jpeg(0)] * len(keys), "key": keys})
    packfmt.extract(tmp_path / "p", out := tmp_path / "out")
    expected = {"_aux.jpg", "_NUL/a.jpg", "_com1.x/a.jpg", "dot_/a.jpg", "a_b.jpg", "A.jpg", "a~2.jpg", "._/auxin.jpg"}
    assert {path.relative_to(out).as_posix() for path in out.rglob("*.jpg")} == expected


@on_windows
def test_a_change_waits_for_a_reader_of_the_manifest(photos, tmp_path, monkeypatch):
    pack, replace = packfmt.build(photos, tmp_path / "p"), os.replace

    def replace_beside_a_reader(source, target):
        if target.endswith("manifest.json"):
            monkeypatch.undo()
            threading.Timer(0.1, os.close, [os.open(target, os.O_RDONLY)]).start()
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_beside_a_reader)
    packfmt.add_fields(pack, {"n": range(60)})
    assert packfmt.open(pack)[7]["n"] == 7


@on_windows
def test_the_core_finds_ffmpeg():
    assert libraries.ffmpeg() is not None


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for macOS")
def test_more_files_are_mapped_than_macos_allows_a_new_process(photos):
    script = f"""
import resource, sys
from packfmt.storage.local import LocalStorage
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
sys.platform = "darwin"
print(len([LocalStorage({str(photos)!r}).map("cat/000.jpg") for _ in range(400)]))
"""
    assert run_python("-c", script) == "400\n"
