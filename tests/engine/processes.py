"""Run a few lines in a new interpreter."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output_of(*parts, variables=None, **options):
    """Give what the code prints. It must end well, and write no traceback."""
    run = subprocess.run(
        [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))],
        env=os.environ | (variables or {}),
        capture_output=True,
        text=True,
        timeout=300,  # Only a hang takes so long.
        **{"cwd": ROOT} | options,
    )
    assert run.returncode == 0 and "Traceback" not in run.stderr, run.stderr
    return run.stdout.strip()
