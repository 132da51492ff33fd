"""Fuzzes one parser with atheris: `python tests/fuzz/run.py xml -max_total_time=60`.

Further arguments go to libFuzzer. It writes an input that fails to `crash-*` in the current folder.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mefpub"]):
    from properties import CHECKS


def main():
    if len(sys.argv) < 2 or sys.argv[1] not in CHECKS:
        sys.exit(f"usage: {sys.argv[0]} {'|'.join(CHECKS)} [-max_total_time=SECONDS]")
    check, seeds = CHECKS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], "-max_len=600", "-timeout=10", *sys.argv[2:], corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
