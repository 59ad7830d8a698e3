"""Files of plug-ins that a user would copy: from the manual, and from a refusal."""

import re
from pathlib import Path

from tests.support.compare import refusal

_MANUAL = Path(__file__).parents[2] / "docs/plugins.md"


def write_manual_s_plugins():
    Path("layers.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", _MANUAL.read_text(), re.DOTALL)))
    return "layers.py"


def stubs_for(model):
    return refusal(model).partition("--plugin FILE.\n")[2]
