"""Random numbers as a hash of a key and a counter: the same on any device or thread.

Keys have 31 bits and multipliers fewer than 32, so no int64 product overflows.
"""

from gpuforest.formulas.primitives import Value, anywhere, integer, real, where

KEY_MASK = 2**31 - 1

# The independent streams that hang from a seed, a tree's key or a node's key.
LEFT_STREAM, RIGHT_STREAM, DRAW_STREAM, CUT_STREAM, ROW_STREAM = range(5)
TREE_STREAM, ORDER_STREAM, FEATURE_STREAM, HOLDOUT_STREAM = range(5, 9)
DIRECTION_STREAM = 9


def scramble(value: Value) -> Value:
    """Map the 31-bit integers onto themselves, in a way that looks random."""
    value = ((value ^ (value >> 16)) * 0x5BD3A6E5) & KEY_MASK
    value = ((value ^ (value >> 14)) * 0x6C9E4B2D) & KEY_MASK
    return value ^ (value >> 15)


def derive(key: Value, counter: Value) -> Value:
    """Give the key's `counter`-th 31-bit number, which may serve as a key in turn."""
    return scramble(key ^ scramble((counter + 0x2545F491) & KEY_MASK))


def uniform(key: Value, counter: Value) -> Value:
    """Give a float64 in [0, 1), with 52 random bits."""
    high = derive(key, counter)
    low = scramble(high ^ (counter & KEY_MASK))
    return real((high << 21) | (low >> 10)) * 2.0**-52


def tree_key(seed: Value, tree: Value) -> Value:
    return derive(derive(seed, TREE_STREAM), tree)


def _shuffle_bits(key: Value, value: Value, bits: Value) -> Value:
    """Permute the integers below 2 ** bits: each half is hashed into the other."""
    low_bits = bits >> 1
    low_mask = (1 << low_bits) - 1
    high_mask = (1 << (bits - low_bits)) - 1
    low = value & low_mask
    high = value >> low_bits
    for turn in range(2):
        high = (high + scramble(key ^ ((low << 2) + 2 * turn))) & high_mask
        low = (low + scramble(key ^ ((high << 2) + 2 * turn + 1))) & low_mask
    return (high << low_bits) | low


def shuffled(key: Value, index: Value, size: Value, bits: Value) -> Value:
    """Give an index's place in a random order of `size` <= 2 ** `bits` items."""
    place = _shuffle_bits(key, integer(index), bits)
    while anywhere(place >= size):
        place = where(place >= size, _shuffle_bits(key, place, bits), place)
    return place


def bits_for(size: int) -> int:
    """Give `shuffled` its width. Fewer than six bits would not mix evenly."""
    return max(6, (size - 1).bit_length())
