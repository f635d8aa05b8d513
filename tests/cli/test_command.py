import json
import shutil
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from helpers import command, number_pack, run_python

import packfmt
from packfmt_cli import main


@pytest.mark.parametrize("name", main.commands)
def test_every_help_has_an_example(name):
    assert f"packfmt {name} " in command(name, "--help").partition("Example")[2]


def test_the_help_says_which_sources_are_shuffled_by_default(photos, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((9, 2)))
    packs = [packfmt.build(source, tmp_path / source.stem / "p") for source in (photos, tmp_path / "x.npy")]
    packs.append(packfmt.merge(packs[1], tmp_path / "merged"))
    assert [packfmt.open(pack).info()["mixed"] for pack in packs] == [True, False, True]
    assert "for images and videos, but not for tables and arrays" in " ".join(command("build", "--help").split())
    assert "default: yes" in " ".join(command("merge", "--help").split())


def test_info(photo_pack):
    info = json.loads(command("info", photo_pack.path, "--json"))
    assert (info["records"], info["class_counts"], info["fields"]["image"]["height"]["max"]) == (
        60,
        {"cat": 20, "dog": 20, "eel": 20},
        94,
    )
    assert "image: Image(), width 48 to 92" in command("info", photo_pack.path)


def test_preview(photo_pack, video_pack, mask_pack, tmp_path):
    for pack, size in ((photo_pack, (1334, 790)), (video_pack, (1334, 1574))):
        command("preview", pack.path, tmp_path / "sheet.png")
        assert PIL.Image.open(tmp_path / "sheet.png").size == size
    with packfmt.Writer(tmp_path / "bare", {"image": packfmt.Image(), "label": int}) as writer:
        writer.write({"image": mask_pack[0]["image"], "label": 0})
    changed = np.asarray(packfmt.preview(mask_pack[:1])) != np.asarray(packfmt.preview(tmp_path / "bare"))
    assert 0.2 < changed.mean() < 0.6
    assert "no images" in command("preview", number_pack(tmp_path / "n", 1).path, tmp_path / "x.png", status=1)
    assert "must end in" in command("preview", photo_pack.path, tmp_path / "x", status=2)


def test_importing_loads_no_extra():
    script = (
        "import sys, packfmt, packfmt_cli; print([m for m in ('torch', 'nvidia', 'av', 'pyarrow') if m in sys.modules])"
    )
    assert run_python("-c", script).strip() == "[]"


@pytest.mark.parametrize(
    ("missing", "use", "advice"),
    [
        ("torch", "packfmt.torch", "pip install torch"),
        ("nvidia", "packfmt.dali", "pip install nvidia-dali-cuda120"),
        ("av", "packfmt.build('.', '../p')", "pip install av"),
        ("pyarrow", "packfmt.build('t.parquet', '../p')", "pip install pyarrow"),
    ],
)
def test_a_missing_extra_gives_its_install_command(tmp_path, missing, use, advice):
    (tmp_path / "src").mkdir()
    for name in ("v.mp4", "t.parquet"):
        (tmp_path / "src" / name).write_text("PAR1")
    script = (
        f"import sys; sys.modules[{missing!r}] = None\nimport packfmt\ntry: {use}\nexcept packfmt.PackError as error: "
        "print(error)"
    )
    assert advice in run_python("-c", script, cwd=tmp_path / "src")


@pytest.mark.posix
def test_the_installed_command_reports_errors_without_a_traceback(tmp_path):
    program = shutil.which("packfmt", path=sys.executable.rpartition("/")[0]) or "packfmt"
    result = subprocess.run(
        [program, "info", "nothing-ü"], capture_output=True, text=True, cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"}
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "does not exist" in result.stderr
