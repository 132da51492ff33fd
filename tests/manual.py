"""Reads the examples out of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
