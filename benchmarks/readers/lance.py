import lance
import numpy as np
import pyarrow as pa


def write(source, destination, records):
    """A table like the pack at `source`."""
    data = np.random.default_rng(0).integers(256, size=records * 100, dtype=np.uint8)
    lance.write_dataset(
        pa.table({"n": np.arange(records), "data": pa.FixedSizeListArray.from_arrays(data, 100)}), destination
    )


def add_scores(path):
    scores = pa.table({"score": np.random.default_rng(0).random(lance.dataset(path).count_rows())})
    return lambda: [lance.dataset(path).add_columns(scores.to_reader()) or len(scores)]
