"""The released version, taken from git's history."""

import subprocess
import sys
from pathlib import Path

RELEASE = "c9282eb"
ROOT = Path(__file__).parents[2]


def source_command(folder):
    """Runs the source in this folder as plain Python, whatever is installed."""
    return ("env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "uniform")


def unpack_release(folder):
    """Gives the command that runs it. A shallow clone raises CalledProcessError."""
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return source_command(folder)
