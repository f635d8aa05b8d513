"""A disk that fills up at each step of a job in turn."""

import errno
import itertools
import os

import packfmt


def fail_each_step(case, monkeypatch, lasting, patch_more=None):
    """Gives the number of steps. `patch_more(patch, failing)` makes further functions fail."""
    for doomed in itertools.count():
        calls, disk = itertools.count(), case.fresh()

        def failing(real, calls=calls, doomed=doomed):
            def call(*arguments, **options):
                if (number := next(calls)) == doomed or (lasting and number > doomed):
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            if patch_more:
                patch_more(patch, failing)
            for function in ("fsync", "replace", "rename", "mkdir"):
                patch.setattr(os, function, failing(getattr(os, function)))
            try:
                case.run(disk)
            except packfmt.PackError as error:
                assert "No space left on device. Free some space" in str(error)
        case.check_and_finish(disk)
        if next(calls) <= doomed:
            break
    return doomed
