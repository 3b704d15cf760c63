"""JSON and named arrays as one checksummed run of bytes. docs/files.md has the layout.

Arrays are stored without their zeros, and byte plane by byte plane. Most planes of a
tree's arrays are then nearly constant, and the rest are noise, not worth packing.
"""

import json
import math
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np

from gpuforest.arrays import Array
from gpuforest.io.errors import (
    FORMAT,
    ModelFileError,
    require,
    require_fields,
    require_format,
    require_integer,
)
from gpuforest.kernels.host import free_host_bytes

MAGIC = b"\x89gpuforest\r\n"
BLOCK_WORDS = 1 << 18
_NUMBER = struct.Struct("<I")
_DTYPES = re.compile(
    r"\|(b1|[iu]1|S[1-9]\d{0,6})|<([iuf][248]|U[1-9]\d{0,6}"
    r"|[Mm]8\[([1-9]\d{0,6})?([YMWDhms]|[munpfa]s)\])",
    re.ASCII,
)
_MOST_INFLATION = 1032  # Deflate cannot pack more bytes than this into one.
_SAMPLE_BYTES = 4096


class _Stored(NamedTuple):
    """An array that is not yet unpacked."""

    dtype: np.dtype[Any]
    shape: list[int]
    blocks: list[list[memoryview]]  # For each, the marks and then the planes.


def _word(dtype: np.dtype[Any]) -> np.dtype[Any]:
    size = {"S": 1, "U": 4}.get(dtype.kind, dtype.itemsize)
    return np.dtype(f"<u{size}")


def _blocks(array: Array) -> Iterator[Array]:
    """Yield views of a contiguous array, as unsigned words."""
    words = array.reshape(-1).view(_word(array.dtype))
    for start in range(0, len(words), BLOCK_WORDS):
        yield words[start : start + BLOCK_WORDS]


def _deflated(plane: Array, level: int) -> bytes:
    packer = zlib.compressobj(level, strategy=zlib.Z_RLE)
    return packer.compress(plane.tobytes()) + packer.flush()


def _packed(plane: Array) -> bytes:
    sample = plane[:: 1 + len(plane) // _SAMPLE_BYTES]
    is_noise = len(_deflated(sample, 1)) > 0.95 * len(sample)
    return _deflated(plane, 0 if is_noise else 1)


def _pieces(header: bytes, arrays: Mapping[str, Array]) -> Iterator[bytes]:
    yield header
    for array in arrays.values():
        for block in _blocks(array):
            marks = block != 0
            yield _packed(np.packbits(marks, bitorder="little"))
            kept = block if marks.all() else block.compress(marks)
            yield from map(_packed, kept.view(np.uint8).reshape(-1, block.itemsize).T)


def write(file: IO[bytes], model: Any, arrays: Mapping[str, Array]) -> None:
    """Write JSON and arrays."""
    arrays = {
        name: np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        for name, array in arrays.items()
    }
    listing = []
    for name, array in arrays.items():
        if not _DTYPES.fullmatch(array.dtype.str):
            raise TypeError(f"{name} cannot be saved, since it holds {array.dtype}.")
        listing.append({"name": name, "dtype": array.dtype.str, "shape": array.shape})
    header = json.dumps({"model": model, "arrays": listing}, allow_nan=False)
    file.write(MAGIC + _NUMBER.pack(FORMAT))
    checksum = 0
    for piece in _pieces(header.encode(), arrays):
        for part in (_NUMBER.pack(len(piece)), piece):
            file.write(part)
            checksum = zlib.crc32(part, checksum)
    file.write(_NUMBER.pack(checksum))


def _checked_body(file: IO[bytes]) -> tuple[memoryview, int]:
    start = file.read(len(MAGIC) + _NUMBER.size)
    if not isinstance(start, bytes):
        raise TypeError("A model file must be opened in binary mode.")
    if not MAGIC.startswith(start[: len(MAGIC)]):
        hint = " It looks like a pickle." if start.startswith(b"\x80") else ""
        raise ModelFileError(f"This is not a gpuforest model file.{hint}")
    version = int.from_bytes(start[len(MAGIC) :], "little")
    if len(start) == len(MAGIC) + _NUMBER.size:
        require_format(version)
    rest = memoryview(file.read())
    body, checksum = rest[: -_NUMBER.size], rest[-_NUMBER.size :]
    if checksum != _NUMBER.pack(zlib.crc32(body)):
        raise ModelFileError(
            "The model file is truncated or corrupted: its checksum does not match."
        )
    return body, version


def _cut(body: memoryview) -> Iterator[memoryview]:
    while body:
        end = _NUMBER.size + int.from_bytes(body[: _NUMBER.size], "little")
        require(end <= len(body), "a piece runs past the end of the file")
        yield body[_NUMBER.size : end]
        body = body[end:]


def _locate(entry: Any, pieces: Iterator[memoryview]) -> _Stored:
    """Find an array's pieces, to see that the file holds what its header claims."""
    require_fields(entry, "an array's entry", name=str, dtype=str, shape=list)
    name, shape = f"the array {entry['name']!r:.80}", entry["shape"]
    require(_DTYPES.fullmatch(entry["dtype"]), f"{name} has an unknown dtype")
    require(len(shape) <= 3, f"{name} has too many dimensions")
    for size in shape:
        require_integer(size, 0, 2**40, f"each length of {name}")
    dtype = np.dtype(entry["dtype"])
    word_bytes = _word(dtype).itemsize
    words, blocks = math.prod(shape) * dtype.itemsize // word_bytes, []
    require(words or math.prod(filter(None, shape)) < 2**32, f"{name} is too large")
    for start in range(0, words, BLOCK_WORDS):
        block = [piece for _, piece in zip(range(1 + word_bytes), pieces, strict=False)]
        require(
            len(block) == 1 + word_bytes
            and 8 * _MOST_INFLATION * len(block[0]) >= min(words - start, BLOCK_WORDS),
            f"{name} is larger than its data",
        )
        blocks.append(block)
    return _Stored(dtype, shape, blocks)


def _inflated(piece: memoryview, size: int) -> Array:
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(piece, size + 1)
    except zlib.error:
        data = b""
    require(
        len(data) == size and unpacker.eof and not unpacker.unused_data,
        "an array's data does not match its shape",
    )
    return np.frombuffer(data, np.uint8)


def _unpacked(stored: _Stored) -> Array:
    array = np.zeros(stored.shape, stored.dtype)
    highest = {"b": 1, "U": 0x10FFFF}.get(stored.dtype.kind)
    for block, (first, *planes) in zip(_blocks(array), stored.blocks, strict=True):
        bits = _inflated(first, -(-len(block) // 8))
        marks = np.unpackbits(bits, count=len(block), bitorder="little").view(bool)
        count = int(np.count_nonzero(marks))
        kept = block if count == len(block) else np.empty(count, block.dtype)
        columns = kept.view(np.uint8).reshape(count, block.itemsize).T
        for column, plane in zip(columns, planes, strict=True):
            column[...] = _inflated(plane, count)
        if kept is not block:
            block[np.flatnonzero(marks)] = kept
        require(
            highest is None or block.max() <= highest,
            f"an array holds what is no {stored.dtype}",
        )
    return array


def read(file: IO[bytes]) -> tuple[Any, dict[str, Array], int]:
    """Give the JSON and the arrays that `write` wrote, and the format's number."""
    body, version = _checked_body(file)
    pieces = _cut(body)
    text = bytes(next(pieces, b""))
    try:
        header = json.loads(text)
    except (ValueError, RecursionError):
        header = None
    require_fields(header, "the JSON header", model=dict, arrays=list)
    found = [_locate(entry, pieces) for entry in header["arrays"]]
    names = [entry["name"] for entry in header["arrays"]]
    require(len(set(names)) == len(names), "two arrays have one name")
    require(next(pieces, None) is None, "there is data after the last array")
    needed = sum(math.prod(stored.shape) * stored.dtype.itemsize for stored in found)
    if needed > (free := free_host_bytes()):
        raise MemoryError(f"The model needs {needed:,} bytes, and {free:,} are free.")
    arrays = dict(zip(names, map(_unpacked, found), strict=True))
    return header["model"], arrays, version
