"""A virtual environment for each peer, since their requirements conflict."""

import subprocess
import sys
from pathlib import Path

#: Each peer's requirements. The first is its own distribution.
REQUIREMENTS = {
    "GPflow": [
        "gpflow==2.11.2",
        "tensorflow==2.19.*",
        "tf-keras==2.19.*",
        "numpy<2",
        "setuptools<80",
    ],
    "GPyTorch": ["gpytorch==1.15.2", "torch==2.13.0"],
    "GPy": ["GPy==1.16.1", "matplotlib"],
    "GPJax": ["gpjax==1.0.0"],
}


def python_for(library, folder):
    """The interpreter that has this library. A peer's environment is made if it is missing."""
    if library not in REQUIREMENTS:
        return sys.executable
    if folder is None:
        raise ValueError(f"{library} needs an environment of its own: give --peers")
    home = Path(folder).absolute() / library.lower()
    python, unfinished = home / "bin" / "python", home / "unfinished"
    if unfinished.exists() or not python.exists():
        print(f"installing {library} in {home}", file=sys.stderr)
        home.mkdir(parents=True, exist_ok=True)
        unfinished.touch()
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *REQUIREMENTS[library]], check=True)
        unfinished.unlink()
    return str(python)
