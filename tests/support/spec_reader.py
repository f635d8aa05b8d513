"""A reader of format version 1 that follows spec.md and shares no code with packfmt."""

import json
import math
import re
import struct
from pathlib import Path

import numpy as np
import zstandard
from xxhash import xxh3_64_intdigest as xxh3

SCALARS = {"int": "<i8", "float": "<f8", "bool": "?"}
MEDIA = ("image", "mask", "video")


def read_pack(folder):
    """The records, each read from its shard alone. Media stays as it is stored, and `read_tiles` decodes tiles."""
    text = (Path(folder) / "manifest.json").read_bytes()
    first_line, rest = text.split(b"\n", 1)
    assert re.fullmatch(rb'\{"packfmt": 1, "checksum": "%016x",' % xxh3(rest, 1), first_line)
    manifest = json.loads(text)
    assert set(manifest["required_features"]) <= {"tiles", "pixel_types", "all_pixel_types", "column_groups"}
    if "column_groups" not in manifest:
        return read_shards(folder, manifest)
    records = [{} for _ in range(manifest["records"])]
    for group in manifest["column_groups"]:
        for record, own in zip(records, read_shards(folder, group), strict=True):
            record.update({name: own[name] for name in group["used"]})
    return [{field["name"]: record[field["name"]] for field in manifest["fields"]} for record in records]


def read_shards(folder, manifest):
    records = []
    for number, shard in enumerate(manifest["shards"]):
        data = (Path(folder) / f"shard-{number:05d}-{shard['digest']}.bin").read_bytes()
        assert len(data) == shard["size"]
        records += read_shard(data, shard["digest"])
    assert len(records) == manifest["records"]
    return records


def seek_tables(shard, digest, field):
    """For each image of a field: its bytes, its table's interval, and the points as (bit, *predictors)."""
    _, arrays = read_table(shard, b"\x89PKFMTs\n", digest)
    types = {"offset": "<u8", "size": "<u4", "seek_size": "<u4", "seek_checksum": "<u8"}
    columns = (np.frombuffer(arrays[f"{field}.{name}"], dtype).tolist() for name, dtype in types.items())
    for offset, size, table_size, checksum in zip(*columns, strict=True):
        if table_size:
            table = checked(shard, offset + size, table_size, checksum)
            words = np.frombuffer(table, "<u8", offset=4).tolist()
            points = [(word % 2**31, *((word >> shift) % 2048 - 1024 for shift in (31, 42, 53))) for word in words]
            yield shard[offset : offset + size], int.from_bytes(table[:4], "little"), points


def read_tiles(data):
    magic, height, width, channels, dtype = struct.unpack_from("<4sIIHH", data)
    assert magic == bytes.fromhex("8954494C")
    dtype = np.dtype(["u1", "<u2", "<i2", "<f2", "<f4"][dtype])
    word_size = min(dtype.itemsize, 2)
    words = np.zeros((height, width, channels * dtype.itemsize // word_size), f"<u{word_size}")
    corners = [(top, left) for top in range(0, height, 64) for left in range(0, width, 64)]
    at = 16 + 4 * len(corners)
    for (top, left), end in zip(corners, struct.unpack_from(f"<{len(corners)}I", data, 16), strict=True):
        tile = words[top : top + 64, left : left + 64]
        for plane in range(tile.shape[2]):
            size, method = struct.unpack_from("<HB", data, at)
            coded, at = data[at + 3 : at + 2 + size], at + 2 + size
            values = (
                read_runs(coded, word_size) if method == 8 else read_differences(coded, tile[..., 0].size, word_size)
            )
            values = np.reshape(values, tile.shape[:2])
            values = values.cumsum(axis=1) if method & 1 else values
            values = values.cumsum(axis=0) if method & 2 else values
            tile[..., plane] = (values + tile[..., plane - 1] if method & 4 else values) % 256**word_size
        assert at == end
    return words.view(dtype)


def read_runs(coded, word_size):
    count = len(coded) // (1 + word_size)
    words = np.frombuffer(coded, f"<u{word_size}", offset=count).tolist()
    return [word for length, word in zip(coded, words, strict=False) for _ in range(length + 1)]


def read_differences(coded, count, word_size):
    blocks = math.ceil(count / 32)
    codes = [coded[block // 2] >> 4 * (block % 2) & 15 for block in range(blocks)]
    low_bits = [8 * word_size if code == 15 else max(code - 1, 0) for code in codes]
    start = math.ceil(blocks / 2)
    rows = iter(struct.unpack_from(f"<{sum(low_bits)}I", coded, start))
    unary = "".join(f"{byte:08b}"[::-1] for byte in coded[start + 4 * sum(low_bits) :])
    high_parts, numbers = map(len, unary.split("1")), []
    for code, bits in zip(codes, low_bits, strict=True):
        block = [next(high_parts) if 1 <= code <= 14 else 0 for _ in range(32)]
        for row in [next(rows) for _ in range(bits)]:
            block = [2 * number + (row >> at & 1) for at, number in enumerate(block)]
        numbers += block
    return [-(number + 1) // 2 if number % 2 else number // 2 for number in numbers[:count]]


def read_table(data, magic, digest):
    assert data[:64] == (magic + b"\1\0\0\0").ljust(64, b"\0")
    size, checksum, end_magic = struct.unpack("<QQ8s", data[-24:])
    start = len(data) - 24 - size
    assert end_magic == magic
    assert checksum == xxh3(data[start:-24], start) == int(digest, 16)
    directory = json.loads(data[start:-24])
    arrays = {
        name: checked(data, offset, size, int(sum_, 16)) for name, (offset, size, sum_) in directory["arrays"].items()
    }
    return directory, arrays


def checked(data, offset, size, checksum):
    assert xxh3(data[offset : offset + size], offset) == checksum
    return data[offset : offset + size]


def read_shard(data, digest):
    directory, arrays = read_table(data, b"\x89PKFMTs\n", digest)

    def numbers(name, dtype):
        return np.frombuffer(arrays[name], dtype).tolist()

    def extents(owner):
        columns = (
            numbers(f"{owner}.offset", "<u8"),
            numbers(f"{owner}.size", "<u4"),
            numbers(f"{owner}.checksum", "<u8"),
        )
        return [checked(data, *extent) for extent in zip(*columns, strict=True)]

    columns, in_rows = {}, []
    for number, field in enumerate(directory["fields"]):
        if field["type"] == "video":
            columns[field["name"]] = cut(extents(number), numbers(f"{number}.frames", "<i4"))
        elif field["type"] in MEDIA:
            columns[field["name"]] = extents(number)
        elif field.get("column"):
            if field["type"] == "str":
                values = [text_of(part) for part in cut(arrays[f"{number}.value"], numbers(f"{number}.length", "<u4"))]
            else:
                values = numbers(f"{number}.value", SCALARS[field["type"]])
            nulls = arrays.get(f"{number}.null", bytes(len(values)))
            columns[field["name"]] = [None if null else value for value, null in zip(values, nulls, strict=True)]
        else:
            in_rows.append(field)
            columns[field["name"]] = []
    for group, count, raw_size in zip(
        extents("group"), numbers("group.count", "<u4"), numbers("group.raw_size", "<u4"), strict=True
    ):
        raw = group if len(group) == raw_size else zstandard.decompress(group)
        for field, values in zip(in_rows, read_group(raw, count, in_rows), strict=True):
            columns[field["name"]] += values
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_group(raw, count, fields):
    slots, end = [], 0
    for field in fields:
        shape = field.get("shape", [])
        varies = field["type"] not in (*SCALARS, "array") or None in shape
        dtype = np.dtype("<u4" if varies else SCALARS.get(field["type"]) or field["dtype"])
        items = max(shape.count(None), 1) if varies else math.prod(shape)
        end += -end % dtype.itemsize
        slots.append((end, dtype, items, varies))
        end += items * dtype.itemsize
    stride = end + -end % max((dtype.itemsize for _, dtype, _, _ in slots), default=1)
    at, columns = count * stride, []
    for field, (offset, dtype, items, varies) in zip(fields, slots, strict=True):
        values = []
        for row in range(count):
            slot = np.frombuffer(raw, dtype, items, row * stride + offset)
            if not varies:
                values.append(slot.reshape(field["shape"]) if "shape" in field else slot.item())
                continue
            lengths = iter(slot.tolist())
            shape = [next(lengths) if axis is None else axis for axis in field.get("shape", [None])]
            size = math.prod(shape) * np.dtype(field.get("dtype", "u1")).itemsize
            value, at = raw[at : at + size], at + size
            if field["type"] == "array":
                value = np.frombuffer(value, field["dtype"]).reshape(shape)
            values.append(
                text_of(value) if field["type"] == "str" else json.loads(value) if field["type"] == "json" else value
            )
        columns.append(values)
    nulls = cut(raw[at:] or bytes(count * len(fields)), [count] * len(fields))
    return [[None if null else v for v, null in zip(*pair, strict=True)] for pair in zip(columns, nulls, strict=True)]


def cut(sequence, lengths):
    offsets = np.cumsum([0, *lengths]).tolist()
    return [sequence[start:stop] for start, stop in zip(offsets, offsets[1:], strict=False)]  # noqa: RUF007


def text_of(data):
    return data.decode("utf-8", "surrogateescape")
