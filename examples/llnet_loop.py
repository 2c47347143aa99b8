"""The whole LLNet loop without a device: pictures, patches, .bin files, a model, pictures, a score.

    python examples/llnet_loop.py FOLDER

The model is a stand-in, a blur and a fixed brightening, so its score says nothing about LLNet.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import tensordb

SIDE = 17
STEPS = [
    'origin = image | decode("gray") | cast("float64") | div(255)',
    'drop("image")',
    f'patches("origin", size={SIDE}, stride=3, edge="pad")',
    'noise_darkened = origin | gamma(3) | noise(0.1) | clip(0, 1) | cast("float32") | reshape(-1)',
    'origin |= cast("float32") | reshape(-1)',
]


def draw_pictures(folder: Path) -> None:
    """Two small skylines."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(3)
    for name, height, width in (("harbour", 96, 160), ("town", 80, 160)):
        sky = np.linspace(150, 215, height).astype(np.uint8)[:, None].repeat(width, axis=1)
        picture = Image.fromarray(sky)
        pen = ImageDraw.Draw(picture)
        sun = int(random.integers(10, width - 30))
        pen.ellipse((sun, 6, sun + 18, 24), fill=245)
        for left in range(2, width, 23):
            top, shade = random.integers((28, 70), (height - 20, 125)).tolist()
            pen.rectangle((left, top, left + 19, height), fill=shade)
            for y in range(top + 4, height, 11):
                for x in (left + 3, left + 12):
                    pen.rectangle((x, y, x + 4, y + 5), fill=shade + 60)
        picture.save(folder / f"{name}.png")


def run_model(inputs: Path, results: Path) -> None:
    """Stands where the board would: a result for each input file, named as the zoo's main does."""
    results.mkdir(exist_ok=True)
    for path in inputs.iterdir():
        padded = np.pad(np.fromfile(path, "<f4").reshape(SIDE, SIDE), 1, mode="edge")
        blurred = sum(padded[y : y + SIDE, x : x + SIDE] for y in range(3) for x in range(3)) / 9
        np.cbrt(blurred).astype("<f4").tofile(results / f"{path.stem}_0.bin")


def draw_sheet(folder: Path, columns: dict[str, str], path: Path) -> None:
    """A row for each picture, and a column for each folder of them."""
    gap, heading = 6, 18
    names = sorted(file.name for file in (folder / "pictures").iterdir())
    rows = [[Image.open(folder / sub / name) for sub in columns.values()] for name in names]
    step = rows[0][0].width + gap
    size = len(columns) * step + gap, heading + sum(row[0].height + gap for row in rows)
    sheet, top = Image.new("L", size, 255), heading
    for position, title in enumerate(columns):
        ImageDraw.Draw(sheet).text((gap + position * step, 3), title, fill=0)
    for row in rows:
        for position, picture in enumerate(row):
            sheet.paste(picture, (gap + position * step, top))
        top += row[0].height + gap
    sheet.save(path, optimize=True)


def main(folder: Path) -> None:
    inputs, results = folder / "inputs", folder / "result_Files"
    draw_pictures(folder / "pictures")
    report = tensordb.write(
        folder / "pictures",
        inputs,
        "bin",
        steps=STEPS,
        columns=["noise_darkened", "origin"],
        expect=f"noise_darkened=float32[1,{SIDE * SIDE}]",
        overwrite=True,
    )
    print(f"{report.rows:,} patches in {inputs}")

    run_model(inputs / "noise_darkened", results)

    tensordb.stitch(inputs, folder / "dark", column="noise_darkened", overwrite=True)
    tensordb.stitch(results, folder / "enhanced", like=inputs, overwrite=True)
    for title, outputs in (("dark", inputs / "noise_darkened"), ("enhanced", results)):
        score = tensordb.score(outputs, inputs, "origin", ["psnr", "ssim"])
        print(f"{title}: PSNR {score['psnr']:.2f} dB, SSIM {score['ssim']:.3f}")

    columns = {"original": "pictures", "model input": "dark", "model output": "enhanced"}
    draw_sheet(folder, columns, folder / "llnet-loop.png")
    print(f"See {folder / 'llnet-loop.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to work; it is made if need be")
    main(parser.parse_args().folder)
