"""Saves the manual's pictures, in few colours so that the files are small."""

import io
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image


def save(name):
    """Write the current figure to images/, and close it."""
    drawn = io.BytesIO()
    plt.savefig(drawn, dpi=100)
    plt.close()
    picture = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    picture.save(Path(__file__).parent / "images" / f"{name}.png", optimize=True)
