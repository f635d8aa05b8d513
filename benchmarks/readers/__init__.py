"""One module for each reader, run in that reader's environment.

`write(source, destination)` stores class folders in its format. `read(path, decode, workers)` gives a callable that
starts a shuffled epoch and yields the size of each batch. Without `decode`, workers send back only the lengths
of the files, so no peer pays for moving bytes between processes.
"""
