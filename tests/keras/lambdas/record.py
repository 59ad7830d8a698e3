"""Record the bytecode of samples.py, as each Python compiles it.

    python record.py PYTHON...

Give it the interpreters 2.7 and 3.4 to 3.14, such as those of conda-forge. It writes bytecode.json.xz.
"""

import json
import lzma
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
COMPILE = """
import __future__, base64, json, marshal, sys, types
def dump(flags):
    module = compile(open("samples.py").read(), "/samples.py", "exec", flags)
    values = {}
    exec(module, values)
    functions = [(name, value) for name, value in values.items() if isinstance(value, types.FunctionType)]
    return {name: [base64.b64encode(marshal.dumps(f.__code__)).decode(), f.__defaults__, None] for name, f in functions}
recorded = {"%d.%d" % sys.version_info[:2]: dump(0)}
if sys.version_info[0] == 2:
    recorded["2.7 with true division"] = dump(__future__.division.compiler_flag)
print(json.dumps(recorded))
"""

if __name__ == "__main__":
    recorded = {}
    for python in sys.argv[1:]:
        recorded |= json.loads(subprocess.check_output([python, "-c", COMPILE], cwd=HERE))
    (HERE / "bytecode.json.xz").write_bytes(lzma.compress(json.dumps(recorded, sort_keys=True).encode()))
