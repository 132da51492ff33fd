import subprocess
import sys
from pathlib import Path

from bench.rows import ROWS
from servers import require_program


def test_every_row_runs_and_does_its_job_at_a_tiny_size(tmp_path):
    for program in ("sshd", "rsync", "minio", "rclone"):
        require_program(program, "the benchmark's servers and peers")
    command = [
        sys.executable,
        Path(__file__).parent,
        "--scale",
        "0.002",
        "--repeats",
        "1",
        "--scratch",
        tmp_path,
    ]

    finished = subprocess.run(command, capture_output=True, text=True)

    assert finished.returncode == 0, finished.stderr
    assert len([line for line in finished.stdout.splitlines() if line.startswith("| ")]) == len(ROWS) + 1
