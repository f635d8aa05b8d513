"""One loader on the cold disk: decoding, a smaller window, a steady consumer, and half the pack cached."""

from benchmarks.suites.peers import photos_for


def run(bench):
    path = bench.disk.place(photos_for(bench, "packfmt"))
    half = sum(file.stat().st_size for file in path.iterdir()) // 2

    def case(name, **options):
        bench.disk.cold()
        result = bench.trial("readers.packfmt:read", path, seconds=600, **{"decode": False, **options})
        return {
            "Case": name,
            "MB/s": result["rate"] * bench.photo_mb,
            "Images/s": result["rate"],
            "First batch, s": result["first"],
            "Longest wait in the second half, s": result["late"],
            "Memory, MiB": result["memory"] >> 20,
        }

    yield (default := case("Defaults"))
    yield case("Decoded, with a crop to 224 and a flip", decode=True)
    yield case('`window="256MiB"`', window="256MiB")
    yield case("`cache=0`", cache=0)
    yield case("Second epoch, half the pack cached", cache=half, warm_up=600)
    yield case(
        'A consumer that takes 80% of the rate, `window="256MiB"`',
        window="256MiB",
        step_seconds=bench.photo_mb / (0.8 * default["MB/s"]),
    )
    yield case(
        "The same with the default window, second epoch, `cache=0`",
        cache=0,
        warm_up=600,
        step_seconds=bench.photo_mb / (0.8 * default["MB/s"]),
    )
