"""The NVIDIA cards that `--hardware` knows by name."""

from typing import NamedTuple


class Card(NamedTuple):
    memory_mib: int  # as nvidia-smi shows it, which is often less than the name says
    capability: tuple[int, int]


# Where a card comes in two sizes, its bare name means the first.
CARDS = {
    "V100-32G": Card(32768, (7, 0)),
    "V100-16G": Card(16384, (7, 0)),
    "T4": Card(15360, (7, 5)),
    "RTX2080Ti": Card(11264, (7, 5)),
    "A100-80G": Card(81920, (8, 0)),
    "A100-40G": Card(40960, (8, 0)),
    "A800-80G": Card(81920, (8, 0)),
    "A30": Card(24576, (8, 0)),
    "A10": Card(23028, (8, 6)),
    "A10G": Card(23028, (8, 6)),
    "A40": Card(46068, (8, 6)),
    "A5000": Card(24564, (8, 6)),
    "A6000": Card(49140, (8, 6)),
    "RTX3060": Card(12288, (8, 6)),
    "RTX3080": Card(10240, (8, 6)),
    "RTX3090": Card(24576, (8, 6)),
    "L4": Card(23034, (8, 9)),
    "L20": Card(46068, (8, 9)),
    "L40": Card(46068, (8, 9)),
    "L40S": Card(46068, (8, 9)),
    "RTX4080": Card(16376, (8, 9)),
    "RTX4090": Card(24564, (8, 9)),
    "RTX6000Ada": Card(49140, (8, 9)),
    "H100-80G": Card(81559, (9, 0)),
    "H100-94G": Card(95830, (9, 0)),
    "H100-NVL": Card(95830, (9, 0)),
    "H800-80G": Card(81559, (9, 0)),
    "H20": Card(97871, (9, 0)),
    "H200": Card(143771, (9, 0)),
    "H200-NVL": Card(143771, (9, 0)),
    "GH200": Card(97871, (9, 0)),
    "B200": Card(183359, (10, 0)),
    "GB200": Card(189471, (10, 0)),
    "B300": Card(275040, (10, 3)),
    "RTX5080": Card(16303, (12, 0)),
    "RTX5090": Card(32607, (12, 0)),
    "RTXPro6000": Card(97887, (12, 0)),
}
