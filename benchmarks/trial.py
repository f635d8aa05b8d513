"""One timed trial, run in the reader's own environment: trial MODULE:FUNCTION JSON [--call].

The function gives a callable that starts an epoch and yields the size of each batch.
"""

import importlib
import json
import os
import sys
import time


def epoch(start, seconds, step_seconds=0.0):
    began = asked = time.perf_counter()
    waits, samples = [], 0
    for size in start():
        waits.append(time.perf_counter() - asked)
        samples += size
        if step_seconds:
            time.sleep(step_seconds * size)
        asked = time.perf_counter()
        if asked - began > seconds:
            break
    return samples, asked - began, waits


def main():
    module, name = sys.argv[1].split(":")
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some peers print
    function, options = getattr(importlib.import_module(f"benchmarks.{module}"), name), json.loads(sys.argv[2])
    if "--call" in sys.argv:
        function(**options)
        return
    seconds, warm_up, step = options.pop("seconds"), options.pop("warm_up", 0), options.pop("step_seconds", 0)
    print("ready", file=results)
    sys.stdin.read()
    began = time.perf_counter()
    start = function(**options)
    opening = time.perf_counter() - began
    if warm_up:
        epoch(start, warm_up)
        opening = 0
    cpu_before = time.process_time()
    samples, elapsed, waits = epoch(start, seconds, step)
    later = sorted(waits[1:]) or [0]
    figures = {"samples": samples, "seconds": opening + elapsed, "opening": opening, "first": opening + waits[0]}
    figures |= {"rate": samples / figures["seconds"], "p99": later[len(later) * 99 // 100], "longest": later[-1]}
    figures["late"] = max(waits[len(waits) // 2 :])
    figures["cpu"] = (time.process_time() - cpu_before) / samples  # of all threads, and of no worker process
    print(json.dumps(figures), file=results)


if __name__ == "__main__":
    main()
