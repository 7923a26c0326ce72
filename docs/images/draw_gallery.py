"""Run the gallery's examples and save their figures: python docs/images/draw_gallery.py"""

import re
from pathlib import Path

import matplotlib.pyplot as plt

directory = Path(__file__).parent
page = (directory.parent / "gallery.md").read_text(encoding="utf-8")
file_names = re.findall(r"\(images/(.+?)\)", page)
examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
namespace = {}
for file_name, code in zip(file_names, examples, strict=True):
    exec(code, namespace)
    plt.savefig(directory / file_name, dpi=130, bbox_inches="tight")
    plt.close("all")
