"""Synthetic chips with the flaws of real ones, and the real read-outs."""

import numpy as np

from tests.support.hardware import Sram

_CELL = np.arange(8 * 2048)


def _smeared(chip, distance, share):
    return (chip.skew + share * np.roll(chip.skew, distance)) / np.hypot(1, share)


# Each gives a chip's skew, from that of a flawless one. Chips of one kind share the pattern.
KINDS = {
    "50% ones": lambda chip: chip.skew,
    "18% ones": lambda chip: chip.skew - 0.915,
    "75% ones": lambda chip: chip.skew + 0.675,
    "10% to 90% ones along the addresses": lambda chip: chip.skew + np.linspace(-1.3, 1.3, len(_CELL)),
    "two stuck bits in each byte": lambda chip: (
        chip.skew + np.array([5, 0, 0, -0.5, 0, 0, -5, 0.5])[_CELL % 8]
    ),
    "words alternate 20% and 80% ones": lambda chip: chip.skew + np.where(_CELL & 32, 0.84, -0.84),
    "8-byte blocks alternate 20% and 80% ones": lambda chip: chip.skew + np.where(_CELL & 64, 0.84, -0.84),
    "correlated neighbours": lambda chip: _smeared(chip, 1, 0.6),
    "correlated neighbours, 18% ones": lambda chip: _smeared(chip, 1, 0.6) - 0.915,
}


def chip_of(kind, seed):
    chip = Sram(seed)
    chip.skew = KINDS[kind](chip)
    return chip


def bits(readout):
    return np.unpackbits(np.frombuffer(readout, np.uint8))


def majority(readouts):
    return np.packbits(np.mean([bits(readout) for readout in readouts], axis=0) > 0.5).tobytes()


def distance(one, other):
    return np.mean(bits(one) != bits(other))


def flipped(readout, share, random):
    """Exactly `share` of the cells flipped, stable ones as readily as the rest."""
    cells = bits(readout)
    cells[random.choice(len(cells), round(share * len(cells)), replace=False)] ^= 1
    return np.packbits(cells).tobytes()


def real_chips(public_data, size):
    return {
        folder.name: [file.read_bytes()[:size] for file in sorted(folder.glob("*.bin"))]
        for folder in sorted((public_data / "puf").glob("*/*/"))
    }
