"""From names and huge keys to rows of a table. Checkpoints rely on these never changing."""

from numba import types

from rnnlab.kernels.cpu.launch import helper
from rnnlab.kernels.cpu.sparse.batch import inlined
from rnnlab.kernels.cpu.text.scan import read_whole
from rnnlab.kernels.cpu.vector import Pointer

_WORD = 0xFFFFFFFF


@inlined
def hash_name(text: Pointer, start: int, stop: int, seed: int) -> int:
    """As Vowpal Wabbit does: digits count up from `seed`, and other names are hashed."""
    number, end = read_whole(text, start)
    if end == stop:
        return (types.int64(number) + seed) & _WORD
    return _murmur(text, start, stop, seed)


@inlined
def hash_key(key: int) -> int:
    """Every bit of the result depends on all 64 of `key`."""
    bits = types.int64(key)
    return _avalanche(_avalanche((bits >> 32) & _WORD) ^ (bits & _WORD))


@helper
def _murmur(text: Pointer, start: int, stop: int, seed: int) -> int:
    """Austin Appleby's MurmurHash3, in its 32-bit form."""
    state = seed
    for at in range(start, stop, 4):
        word = 0
        for byte in range(min(4, stop - at)):
            word |= types.int64(text[at + byte]) << 8 * byte
        state ^= _rotate(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
        if at + 4 <= stop:
            state = (_rotate(state, 13) * 5 + 0xE6546B64) & _WORD
    return _avalanche(state ^ (stop - start))


@inlined
def _rotate(word: int, places: int) -> int:
    return (word << places | word >> 32 - places) & _WORD


@inlined
def _avalanche(word: int) -> int:
    word = (word ^ word >> 16) * 0x85EBCA6B & _WORD
    word = (word ^ word >> 13) * 0xC2B2AE35 & _WORD
    return word ^ word >> 16
