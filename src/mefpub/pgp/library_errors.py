"""pysequoia raises every error as a RuntimeError, with only a text of several paragraphs."""

import os
import re


def cause_of(error: RuntimeError) -> str:
    """The innermost cause, on one line."""
    text = str(error).partition("Stack backtrace:")[0]
    if number := re.search(r"\(os error (\d+)\)", text):
        return os.strerror(int(number[1]))
    return re.sub(r"^\s*(\d+: )?", "", text.strip().rpartition("\n")[2])
