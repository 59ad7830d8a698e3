"""Looking up the blocks of a generated script."""

import inspect
import runpy


def list_blocks(folder="out"):
    """Return each block's parameters behind `p` and `t`."""
    script = runpy.run_path(f"{folder}/model.py")
    names = [name for name in script if f"{name}_backward" in script]
    return {name: str(inspect.signature(script[name])).removeprefix("(p, t, ")[:-1] for name in names}
