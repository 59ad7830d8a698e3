"""Running nn2dml's commands as a user types them."""

import os
import shlex
import subprocess
import sys
from pathlib import Path


def run(program: str, *arguments: str | Path) -> None:
    words = [os.path.relpath(word) if isinstance(word, Path) else word for word in arguments]
    print(f"\n$ {shlex.join([program, *words])}", flush=True)
    subprocess.run([Path(sys.executable).with_name(program), *words], check=True)
