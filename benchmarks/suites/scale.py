"""Time and memory as the number of small records grows."""

import time
import warnings

import numpy as np

import packfmt
from packfmt.order.skipping import skip_order


def run(bench):
    for count in (2_000_000, 20_000_000):
        for shuffle in (True, False):

            def write(folder, count=count, shuffle=shuffle):
                with packfmt.Writer(
                    folder, {"x": packfmt.Array("float32", (4,)), "label": int}, shuffle=shuffle
                ) as writer:
                    for start in range(0, count, 500_000):
                        writer.write_batch(
                            {"x": np.ones((500_000, 4), np.float32), "label": start + np.arange(500_000)}
                        )

            path = bench.disk.place(bench.made("small", write, count, shuffle))
            bench.disk.cold()
            cold = bench.trial("suites.scale:read", path, seconds=600)
            warm = bench.trial("suites.scale:read", path, seconds=600)
            began = time.perf_counter()
            skip_order(count * shuffle, 0, 1, 1)
            yield {
                "Records": f"{count:,}, {'shuffled' if shuffle else 'not shuffled'}",
                "Open, s": cold["opening"],
                "First batch, cold, s": cold["first"] - cold["opening"],
                "First batch, warm, s": warm["first"] - warm["opening"],
                "Cold epoch, s": cold["seconds"],
                "Warm epoch, s": warm["seconds"],
                "Memory, MiB": max(cold["memory"], warm["memory"]) >> 20,
                "SkipSampler's order, s": time.perf_counter() - began if shuffle else None,
            }


def read(path):
    warnings.simplefilter("ignore", packfmt.PackWarning)
    loader = packfmt.Loader(path, 1024)
    return lambda: (len(batch["index"]) for batch in loader)
