"""Matching a label list as long as ImageNet's, and parsing a CSV table."""

import numpy as np

from benchmarks.bench import in_turns

FILES, ROWS = 1_300_000, 500_000
FORMS = {
    "Paths as in the source": "{0}/{1}.jpg {2}",
    "Long absolute paths": "/mnt/lab/sets/images/all/train/{0}/{1}.jpg {2}",
    "Names without folder or suffix": "{1},{2}",
}


def run(bench):
    folder = bench.made("listing", make)
    for number, form in enumerate(FORMS):
        options = {"labels": str(folder / f"{number}.txt"), "destination": str(folder / "unused"), "seconds": 0}
        result = bench.trial("suites.listing:dry_run", folder / "train", **options)
        yield {
            "Work": f"1.3 million files: {form.lower()}",
            "Seconds": result["seconds"],
            "Memory, MiB": result["memory"] >> 20,
        }
    options = {"destination": str(bench.work / "table.pack"), "overwrite": True, "seconds": 0}
    result = in_turns({"csv": lambda: bench.trial("readers.packfmt:build", folder / "rows.csv", **options)})["csv"]
    yield {
        "Work": "A CSV table of 500,000 rows and 10 columns",
        "Seconds": result["seconds"],
        "Memory, MiB": result["memory"] >> 20,
    }


def dry_run(path, destination, labels):
    import packfmt

    def start():
        forecast = packfmt.build(path, destination, labels=labels, dry_run=True)
        assert forecast.records + len(forecast.report["skipped"]) == FILES
        return [FILES]

    return start


def make(folder):
    """The images are empty files, since a dry run opens only a few."""
    names = [(f"n{number % 1000:08}", f"image_{number}", number % 1000) for number in range(FILES)]
    for kind, name, _ in names:
        (folder / "train" / kind).mkdir(parents=True, exist_ok=True)
        (folder / f"train/{kind}/{name}.jpg").touch()
    for number, form in enumerate(FORMS.values()):
        (folder / f"{number}.txt").write_text("".join(form.format(*row) + "\n" for row in names))
    rng = np.random.default_rng(0)
    rows = (
        f"{n},class {n % 50}," + ",".join(f"{x:.6g}" for x in row) for n, row in enumerate(rng.normal(size=(ROWS, 8)))
    )
    (folder / "rows.csv").write_text("id,kind," + ",".join(f"f{n}" for n in range(8)) + "\n" + "\n".join(rows))
