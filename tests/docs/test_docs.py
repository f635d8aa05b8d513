"""The manual's code and the examples, run on a small stand-in for each dataset that they name."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import (
    REPOSITORY,
    class_folders,
    command,
    encoded,
    grey_frame,
    jpeg,
    run_python,
    torchrun,
    video_file,
    write_files,
)

import packfmt

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    root, video = tmp_path_factory.mktemp("docs"), video_file([grey_frame(10 * n) for n in range(12)])
    class_folders(root / "photos/train", 20, ("cat", "dog"))
    class_folders(root / "photos/val", 2, ("dog",))
    bursts = [
        f"{folder}/img_{n}.jpg"
        for folder in ("frames/jumping/0001", "jester/frames/34", "ssv2/frames/7", "rawframes/imgs")
        for n in range(1, 8)
    ]
    write_files(
        root,
        [
            *bursts,
            "rawframes/imgs/x_1.jpg",
            "scenes/images/a.jpg",
            "coco/val2017/1.jpg",
            "coco/val2017/2.jpg",
            "yolo/images/train2017/1.jpg",
            "VOC2012/JPEGImages/1.jpg",
            "labelme/1.jpg",
            "imagenet/val/v_79.JPEG",
            "ytbb/images/q_0.jpg",
            "tar/cifar10/train/cat/0.jpg",
        ],
    )
    videos = [f"videos/{n % 2}/{n}.mp4" for n in range(4)] + [
        "ucf101/videos/Archery/v.avi",
        "kinetics/videos/q_000017_000027.mp4",
    ]
    cup = {"bbox": [3, 4, 30, 20], "area": 300, "segmentation": [[3, 4, 33, 4, 3, 24]]}
    lists = {
        "scenes/masks/a.png": encoded(np.zeros((40, 56), np.uint8), "PNG"),
        "scans/chest/a.png": encoded(np.full((40, 56), 3000, np.uint16), "PNG"),
        "yolo/labels/train2017/1.txt": "0 0.5 0.5 0.2 0.2\n",
        "yolo/data.yaml": "train: images/train2017\nnames: [cup]\n",
        "VOC2012/Annotations/1.xml": "<annotation/>",
        "VOC2012/ImageSets/Main/train.txt": "1\n",
        "labelme/1.json": json.dumps(
            {
                "imagePath": "1.jpg",
                "imageHeight": 40,
                "imageWidth": 56,
                "shapes": [{"label": "cup", "shape_type": "rectangle", "points": [[3, 4], [33, 24]]}],
            }
        ),
        "coco/annotations/instances_val2017.json": json.dumps(
            {
                "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2)],
                "annotations": [cup | {"id": 1, "image_id": 1, "category_id": 7, "iscrowd": 0}],
                "info": {},
                "categories": [{"id": 7, "name": "cup"}],
            }
        ),
        "imagenet/val.txt": "v_79.JPEG 175\n",
        "ucf101/trainlist01.txt": "Archery/v.avi 1\n",
        "ucf101/classInd.txt": "1 Archery\n",
        "kinetics/val.csv": "label,youtube_id,time_start,time_end,split\nrun,q,17,27,val\n",
        "jester/train.csv": "34;Thumb Up\n",
        "jester/labels.csv": "Thumb Up\n",
        "ssv2/validation.json": json.dumps([{"id": "7", "label": "closing jar", "template": "Closing [something]"}]),
        "ssv2/labels.json": json.dumps({"Closing something": "0"}),
        "ranges.txt": "jumping/0001 1 7 0\n",
        "several.txt": "jumping/0001 1 7 0 2 4\n",
        "actions.csv": "path,start,end,label\n0/0.mp4,0.1,0.6,run\n0/0.mp4,0.5,1.0,jump\n",
        "counts.txt": "imgs 5 3 5\n",
        "offsets.txt": "imgs 2 5 127\n",
        "ytbb/boxes.csv": "youtube_id,timestamp_ms,class_name,xmin,xmax,ymin,ymax\nq,0,cat,0.1,0.5,0,1\n",
        "rows.csv": ",".join(f"f{n}" for n in range(16)) + ",kind,note\n" + "0.5," * 16 + "a,text\n",
    }
    lists["scores.csv"] = "path,score\n" + "".join(f"{('cat', 'dog')[n % 2]}/{n:03d}.jpg,0.{n}\n" for n in range(20))
    write_files(root, lists | dict.fromkeys(videos, video))
    shutil.make_archive(root / "cifar10", "xztar", root / "tar")
    for n in range(2):
        shutil.make_archive(
            root / f"shards/00{n}", "tar", write_files(root / f"wds{n}", {f"{n}.jpg": jpeg(n), f"{n}.cls": "1"})
        )
    x, y = np.random.default_rng(0).random((100, 16), np.float32), np.arange(100) % 2
    (
        np.save(root / "x.npy", x),
        np.save(root / "y.npy", y),
        np.savez(root / "all.npz", x_train=x, y_train=y),
        x.tofile(root / "x.bin"),
    )
    for source, name, options in (
        ("photos/train", "train", {"shard_size": "16KiB"}),
        ("videos", "videos", {}),
        ("scenes/images", "masks", {"masks": root / "scenes/masks"}),
        ("coco/val2017", "coco", {"labels": root / "coco/annotations/instances_val2017.json"}),
        ("x.npy", "rows", {"labels": y}),
    ):
        packfmt.build(root / source, root / f"{name}.pack", **options)
    return root


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_each_page_runs_and_its_links_lead_somewhere(datasets, tmp_path, monkeypatch, request, page):
    if "import packfmt.dali" in (text := page.read_text()):
        pytest.importorskip("nvidia.dali")
    if "import supervision" in text:
        pytest.importorskip("supervision")
    if "s3://bucket" in text:
        text = text.replace("s3://bucket/", request.getfixturevalue("store").s3(""))
        text = re.sub(r"(?=/nvme/|/disk\d/)", str(tmp_path), text)
    monkeypatch.chdir(shutil.copytree(datasets, tmp_path / "here"))
    names = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in re.findall("^packfmt (.*)", code, re.M) if language == "sh" else ():
            line, _, saved = line.partition(" > ")
            arguments = shlex.split(line, comments=True)
            if arguments[0] == "build":
                shutil.rmtree(arguments[2], ignore_errors=True)
            write_files(tmp_path / "here", {saved or "output": command(*arguments)})
    names.clear()
    if "labelme.pack" in text:
        pack = packfmt.open("labelme.pack")
        assert (pack.classes, pack[0]["boxes"].tolist()) == (["cup"], [[3, 4, 33, 24]])
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists()
        assert not anchor or re.search(
            f"^#+ {anchor.replace('-', '[ -]')}$", re.sub("[.,]", "", path.read_text()), re.M | re.I
        )


@pytest.mark.parametrize(
    ("launcher", "script", "pack"),
    [
        ([], "train_torch.py", "train"),
        ([], "train_dali.py", "train"),
        (torchrun(2), "train_ddp.py", "train"),
        (torchrun(2), "cache_latents.py", "train"),
        ([], "train_clips.py", "videos"),
        ([], "train_tensors.py", "rows"),
        ([], "dali_pipeline.py", "train"),
    ],
)
@pytest.mark.slow
def test_examples(datasets, tmp_path, launcher, script, pack):
    if "packfmt.dali" in (EXAMPLES / script).read_text():
        pytest.importorskip("nvidia.dali")
    path = shutil.copytree(datasets / f"{pack}.pack", tmp_path / "p")
    assert re.search(r"^epoch 1: (loss \d|20 images)", run_python(*launcher, EXAMPLES / script, path), re.M)


@pytest.mark.parametrize(
    ("script", "arguments", "last_line"),
    [
        ("train_imagenet.py", ["train.pack"], r"epoch 1: loss [\d.]+ at 96 px"),
        ("train_dino.py", ["train.pack"], r"epoch 1: loss [\d.]+"),
        ("train_contrastive_video.py", ["videos.pack"], r"epoch 1: loss [\d.]+"),
        ("evaluate_video.py", ["videos.pack"], r"accuracy [\d.]+% from 30 views of each video"),
        ("train_detector.py", ["coco.pack", "coco/annotations/instances_val2017.json"], r"AP [\d.]+"),
        ("train_policy.py", ["episodes.pack"], r"epoch 2: loss 0\.0[01]\d+"),
        ("train_segmenter.py", ["masks.pack"], r"epoch 1: loss [\d.]+"),
    ],
)
@pytest.mark.slow
def test_examples_of_recipes(datasets, monkeypatch, capsys, script, arguments, last_line):
    """In this process, since importing torchvision takes longer than they do."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [script, *(str(datasets / name) for name in arguments)])
    runpy.run_path(str(EXAMPLES / script))
    assert re.fullmatch(last_line, capsys.readouterr().out.splitlines()[-1])


@pytest.mark.slow
def test_the_distributed_example_starts_from_a_cell(datasets):
    pytest.importorskip("nvidia.dali")
    cell = f"from train_ddp import launch; launch({str(datasets / 'train.pack')!r}, processes=2)"
    assert "epoch 1: loss" in run_python("-c", cell, cwd=EXAMPLES)


def test_the_gpu_check_reports_what_it_ran_and_skipped(datasets):
    if torch.cuda.is_available():
        pytest.skip("it would run the GPU tests again")
    report = run_python(
        "-m", "benchmarks.gpu_check", "--pack", datasets / "train.pack", "--seconds", 0.1, cwd=REPOSITORY
    )
    assert re.search(r"GPUs: none.*needs a GPU.*\d+ skipped.*\| cpu \| [\d,]+ \|.*skipped: no GPU", report, re.S)


def test_the_demo(photos, tmp_path):
    assert "a shuffled epoch of 60 images" in run_python(EXAMPLES / "demo.py", photos)
    failed = subprocess.run([sys.executable, EXAMPLES / "demo.py", tmp_path], capture_output=True, text=True)
    assert (failed.returncode, "Traceback" in failed.stderr) == (1, False)
