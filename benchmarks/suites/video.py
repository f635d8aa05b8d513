"""Random clips of 32 frames from the cold disk."""


def run(bench):
    def case(name, function, path, **options):
        bench.disk.cold()
        result = bench.trial(function, path, **options)
        return {
            "Reader": name,
            "Clips/s": result["rate"],
            "First batch, s": result["first"],
            "Longest wait, s": result["longest"],
            "Memory, MiB": result["memory"] >> 20,
        }

    for name, options in (("packfmt, H.264", {"codec": "h264"}), ("packfmt, JPEG frames", {})):
        path = bench.disk.place(bench.pack(bench.bursts, kind="frames", **options))
        ours = {"function": "readers.packfmt:read", "path": path, "batch_size": 32}
        yield case(f"{name}, bytes", decode=False, clip={"frames": 32}, **ours)
        yield case(f"{name}, bytes, `per_video=5`", decode=False, clip={"frames": 32, "per_video": 5}, **ours)
        yield case(f"{name}, decoded", decode=True, clip={"frames": 32}, **ours)
    for reader, name in (("imagefolder", "Frame folders"), ("gulpio", "GulpIO2")):
        if bench.wants(reader):
            source = bench.bursts if reader == "imagefolder" else bench.written_by(reader, bench.bursts, videos=True)
            path = bench.disk.place(source, gib=4 if reader == "imagefolder" else 3)
            # With batches of 32, eight workers would finish nothing for minutes.
            theirs = {
                "function": f"readers.{reader}:clips",
                "path": path,
                "batch_size": 1,
                "workers": 8,
                "seconds": 2 * bench.seconds,
            }
            yield case(f"{name}, 8 workers, bytes", decode=False, **theirs)
            yield case(f"{name}, 8 workers, decoded", decode=True, **theirs)
