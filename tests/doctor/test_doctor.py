import json
import os
from dataclasses import replace

import pytest
from helpers import command, files_in, number_pack, write_files

from packfmt.doctor import measuring, pack_trials, report_text
from packfmt.doctor.diagnosis import conclude, machine_facts
from packfmt.doctor.measuring import Measured

CGROUPS = {
    1: {
        "proc/self/cgroup": "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "1073741824",
    },
    2: {
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/cpu.max": "max 100000",
        "sys/fs/cgroup/job/cpu.max": "50000 100000",
        "sys/fs/cgroup/job/step/memory.max": "max",
        "sys/fs/cgroup/job/memory.max": "1073741824",
    },
}


@pytest.fixture(autouse=True)
def short_trials(monkeypatch):
    for module in (measuring, pack_trials):
        monkeypatch.setattr(module, "TRIAL_SECONDS", 0.05)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("kind", "family"),
    [("overlay", "overlay"), ("nfs4", "network"), ("fuse.s3fs", "fuse"), ("tmpfs", "tmpfs"), ("xfs", "local")],
)
def test_a_containers_real_limits_are_found(tmp_path, version, kind, family):
    device = os.stat(tmp_path).st_dev
    queue = f"sys/dev/block/{os.major(device)}:{os.minor(device)}/queue"
    mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:9 / {tmp_path.resolve()} rw - {kind} source rw\n"
    write_files(
        tmp_path,
        CGROUPS[version]
        | {"proc/self/mountinfo": mounts, f"{queue}/read_ahead_kb": "128\n", f"{queue}/rotational": "1\n"},
    )
    facts = machine_facts(str(tmp_path), tmp_path)
    assert (facts["cpus"]["usable"], facts["cpus"]["quota"], facts["memory"]["usable"]) == (1, 0.5, 1 << 30)
    assert (facts["filesystem"]["family"], facts["drive"]["read_ahead_kib"], facts["drive"]["rotational"]) == (
        family,
        128,
        True,
    )


@pytest.mark.parametrize(
    ("change", "bottleneck", "now"),
    [({}, "seeks", 120), ({"decode_now": 90}, "cpu", 90), ({"disk_now": 1500, "decode_now": 4000}, "bandwidth", 1500)],
)
def test_the_verdict_follows_the_measurements(tmp_path, change, bottleneck, now):
    measured = Measured(
        "folder", 10**6, 10**11, 190, 13, 120, 120, 1700, 500, 1000, {"media": True, "assumes": "a crop"}
    )
    report = conclude("/my data", machine_facts(str(tmp_path)), replace(measured, **change))
    assert (report["bottleneck"], report["forecast"]["now"], report["forecast"]["packed"]) == (bottleneck, now, 1000)
    assert "packfmt build '/my data' '/my data.pack'" in report_text(report)


@pytest.mark.parametrize(("codec", "decode", "advice"), [("jpeg", 900, "--codec h264"), ("h264", 90, "streams=True")])
def test_advice_on_video_follows_its_codec(tmp_path, codec, decode, advice):
    details = {"media": True, "assumes": "clips", "video_codec": codec, "scattered": False}
    measured = Measured("pack", 10**5, 10**11, 190, 13, 120, 150, 150, decode, decode, details)
    text = report_text(conclude("v.pack", machine_facts(str(tmp_path)), measured))
    assert (advice in text, "--quality" in text, "dali.Loader" in text) == (True, False, False)


def test_doctor_on_folders_and_packs_changes_nothing(photos, photo_pack, video_pack, tmp_path):
    notes = write_files(tmp_path / "notes", {"a.txt": "text"})
    for path, samples in (
        (photos, 60),
        (photo_pack.path, 60),
        (video_pack.path, 12),
        (number_pack(tmp_path / "n", 9).path, 9),
        (notes, 1),
    ):
        before, text = files_in(path), command("doctor", path, "--json")
        report = json.loads(text)
        assert (report["samples"], report["forecast"]["now"] > 0, files_in(path)) == (samples, True, before)
        disk, decoding = (report["measured"][f"{name}_samples_per_second"] for name in ("disk", "decode"))
        assert (report["bottleneck"] == "cpu") == (decoding is not None and decoding <= disk)
        assert (decoding is None, report["forecast"]["now"]) == (path == notes, min(disk, decoding or disk))
        (tmp_path / "host.json").write_text(text, "utf-16")
        assert "host.json" in command("doctor", path, "--compare", tmp_path / "host.json")
    assert "not a doctor's report" in command("doctor", photos, "--compare", notes / "a.txt", status=1)
    assert "not a folder" in command("doctor", tmp_path / "missing", status=1)
