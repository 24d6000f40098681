"""Labelled pictures of coloured rectangles, in each layout that training and scoring read."""

import numpy as np
from PIL import Image

COLOURS = {"blue": (20, 20, 240), "green": (20, 230, 20), "red": (240, 20, 20)}
WIDTH, HEIGHT = 96, 72


def picture(seed):
    """Its pixels, and a label and box for one object in each half."""
    random = np.random.default_rng(seed)
    pixels, objects = random.integers(90, 130, (HEIGHT, WIDTH, 3), np.uint8), []
    for half in range(2):
        label, (width, height) = list(COLOURS)[(seed + half) % 3], random.integers(20, 30, 2).tolist()
        left, top = half * 62 + int(random.integers(0, 35 - width)), int(random.integers(0, HEIGHT - height))
        pixels[top : top + height, left : left + width] = COLOURS[label]
        objects.append((label, (left, top, left + width, top + height)))
    return pixels, objects


def voc_xml(objects, size=(WIDTH, HEIGHT)):
    parts = [
        f"<object><name>{label}</name><difficult>0</difficult><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, (x1, y1, x2, y2) in objects
    ]
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{''.join(parts)}</annotation>"


def darknet_txt(objects):
    return "".join(
        f"{list(COLOURS).index(label)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
        f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
        for label, (x1, y1, x2, y2) in objects
    )


def write_pictures(seeds, picture_folder, label_folder, suffix):
    for folder in (picture_folder, label_folder):
        folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        pixels, objects = picture(seed)
        Image.fromarray(pixels).save(picture_folder / f"p.{seed:03}.png")
        (label_folder / f"p.{seed:03}{suffix}").write_text((voc_xml if suffix == ".xml" else darknet_txt)(objects))


def write_voc(folder, **splits):
    (folder / "ImageSets/Main").mkdir(parents=True)
    for split, seeds in splits.items():
        write_pictures(seeds, folder / "JPEGImages", folder / "Annotations", ".xml")
        (folder / f"ImageSets/Main/{split}.txt").write_text("".join(f"p.{seed:03}\n" for seed in seeds))
    return folder
