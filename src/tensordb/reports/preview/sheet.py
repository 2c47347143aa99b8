"""Drawing a contact sheet."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont

from tensordb.core.arrays import Array
from tensordb.reports.preview.pixels import TILE

_MARGIN, _GAP, _INNER_GAP, _LINE = 12, 12, 3, 14
_LEAST_TEXT_WIDTH = 96
_LETTERS_IN_A_TILE = 19
_LONGEST_LINE = 160
_PAPER, _INK, _FAINT = (250, 250, 250), (30, 30, 30), (110, 110, 110)
_BAD_PAPER, _BAD_INK = (253, 228, 228), (165, 25, 25)


@dataclass(frozen=True)
class Cell:
    """One row: RGB pixels for each picture column, or the words that stand in for them."""

    tiles: Sequence[Array | str]
    caption: Sequence[str]
    keys: Mapping[str, str]
    """For a line of the caption that shows the row's key, the key itself."""
    overlay: Callable[[Image.Image], Image.Image] | None = None
    """Draws over the first tile, once that has its final size."""


def draw(heading: Sequence[str], cells: Sequence[Cell]) -> Image.Image:
    font = ImageFont.load_default()
    tiles = [[t if isinstance(t, str) else _enlarged(t) for t in cell.tiles] for cell in cells]
    sizes = [(TILE, TILE) if isinstance(t, str) else t.size for row in tiles for t in row]
    width, height = (max(axis) for axis in zip(*sizes, strict=True))
    cell_width = max(len(tiles[0]) * (width + _INNER_GAP) - _INNER_GAP, _LEAST_TEXT_WIDTH)
    step_x = cell_width + _GAP
    step_y = height + _INNER_GAP + _LINE * max(len(cell.caption) for cell in cells) + _GAP
    across = _cells_across(len(cells), step_x, step_y)
    heading = [_drawable(line) for line in heading]
    inner = max(across * step_x - _GAP, *(math.ceil(font.getlength(line)) for line in heading))
    top = _MARGIN + _LINE * len(heading) + _GAP
    size = inner + 2 * _MARGIN, top + -(-len(cells) // across) * step_y
    sheet = Image.new("RGB", size, _PAPER)
    pen = ImageDraw.Draw(sheet)

    def write(x: int, y: int, lines: Sequence[str], room: int, ink: tuple[int, int, int]) -> None:
        for number, line in enumerate(map(_drawable, lines)):
            while font.getlength(line) > room:
                line = line[:-4] + "..."
            pen.text((x, y + number * _LINE), line, ink, font)

    def fits(line: str) -> bool:
        return len(line) <= _LONGEST_LINE and font.getlength(_drawable(line)) <= cell_width

    write(_MARGIN, _MARGIN, heading, inner, _INK)
    for number, (cell, row) in enumerate(zip(cells, tiles, strict=True)):
        left, y = _MARGIN + number % across * step_x, top + number // across * step_y
        for position, tile in enumerate(row):
            x = left + position * (width + _INNER_GAP)
            if isinstance(tile, str):
                pen.rectangle((x, y, x + width - 1, y + height - 1), _BAD_PAPER, _BAD_INK)
                words = textwrap.wrap(tile, _LETTERS_IN_A_TILE, max_lines=8, placeholder="...")
                write(x + 6, y + 6, words, width - 12, _BAD_INK)
            else:
                tile = cell.overlay(tile) if cell.overlay and not position else tile
                sheet.paste(tile, (x, y + height - tile.height))
        caption = [
            _end_of(cell.keys[line], fits) if line in cell.keys and not fits(line) else line
            for line in cell.caption
        ]
        write(left, y + height + _INNER_GAP, caption[:1], cell_width, _INK)
        write(left, y + height + _INNER_GAP + _LINE, caption[1:], cell_width, _FAINT)
    return sheet


def _end_of(key: str, fits: Callable[[str], bool]) -> str:
    """Shorten a key from its start, which many keys share."""
    if fits(key):
        return key
    end = key[-_LONGEST_LINE:]
    while not fits(f"...{end}"):
        end = end[1:]
    # A cut folder name is only worth showing if it is the last folder, which may tell rows apart.
    return "..." + (end[end.index("/") :] if end.count("/") > 1 else end)


def _cells_across(count: int, width: int, height: int) -> int:
    """For a sheet about 3:2, with its last line as full as may be."""
    across = min(max(round(math.sqrt(1.5 * count * height / width)), 1), count)
    return min(range(across, across + 2), key=lambda n: (-count % n, n))


def _enlarged(pixels: Array) -> Image.Image:
    """Small pictures grow by a whole factor, so that each pixel stays a crisp square."""
    image = Image.fromarray(pixels)
    if factor := TILE // max(image.size):
        return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    image.thumbnail((TILE, TILE))
    return image


def _drawable(text: str) -> str:
    """Pillow's own font has little beyond ASCII."""
    return "".join(
        char if " " <= char <= "~" else ascii(char)[1:-1] for char in text[:_LONGEST_LINE]
    )
