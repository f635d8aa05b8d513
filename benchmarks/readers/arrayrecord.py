from pathlib import Path

import torch
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from benchmarks.readers.common import mixed_files, prepared, sizes_from

RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"


def write(source, destination):
    writer = ArrayRecordWriter(f"{destination}/records", "group_size:1,uncompressed")
    for name, label in mixed_files(source):
        writer.write(label.to_bytes(4, "little") + Path(name).read_bytes())
    writer.close()


class Photos(torch.utils.data.Dataset):
    def __init__(self, path, decode):
        self.path, self.decode, self.reader = f"{path}/records", decode, None
        reader = ArrayRecordReader(self.path, RANDOM_ACCESS)
        self.count = reader.num_records()
        reader.close()

    def __len__(self):
        return self.count

    def __getitems__(self, indices):
        self.reader = self.reader or ArrayRecordReader(self.path, RANDOM_ACCESS)
        return [
            (prepared(record[4:], self.decode), int.from_bytes(record[:4], "little"))
            for record in self.reader.read(indices)
        ]


def read(path, decode, workers):
    return sizes_from(Photos(path, decode), workers, shuffle=True)
