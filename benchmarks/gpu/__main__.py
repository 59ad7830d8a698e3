"""Compare the GPU engine with the CPU, time it beside PyTorch, and print one table. The status is 1 if a check fails.

python -m benchmarks.gpu

Phrases on the command line select the timed rows that contain one, and leave out the other comparisons.
"""

import gc
import importlib.util
import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchmarks.gpu import checks
from benchmarks.measuring import describe_target
from nnlib import EngineError
from nnlib.engines.gpu import install
from tests.support.gpu.comparisons import error

if TYPE_CHECKING:
    from benchmarks.gpu.timing import Race

_SECONDS_FOR_CHECKS, _LAST_START = 170, 480
_COLUMNS = (
    "Work", "Passed", "Largest error / tolerance", "Our ms", "PyTorch's ms", "Its time / ours", "With TF32", "Target",
)  # fmt: skip


def _print_row(*cells: object) -> None:
    blanks = [""] * (len(_COLUMNS) - len(cells))
    print("| " + " | ".join([*map(str, cells), *blanks]) + " |", flush=True)


def _import_torch() -> Any:
    """Return None unless there is a PyTorch for CUDA."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    return torch if torch.cuda.is_available() else None


def _describe(cupy: Any, torch: Any) -> None:
    name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    peer = (
        f"PyTorch {torch.__version__} with cuDNN {torch.backends.cudnn.version()}" if torch else "no PyTorch for CUDA"
    )
    print(f'{name}, CuPy {cupy.__version__}, {peer}. All in float32, but for PyTorch in the column "With TF32".\n')


def _run(race: "Race", has_peer: bool) -> list[object]:
    """Return its cells from "Passed" on."""
    from benchmarks.gpu.timing import median_seconds, seconds_with_tf32

    ours = race.ours()
    theirs = [start() for start in race.theirs if has_peer]
    oracles = [race.on_cpu()] if race.on_cpu else [contender.result for contender in theirs]
    errors = [error(ours.result, oracle, race.tolerance) for oracle in oracles]
    seconds, *their_seconds = median_seconds([ours, *theirs])
    cells: list[object] = ["1 of 1", f"{max(errors):.2f}"] if errors else ["not compared", ""]
    try:
        for contender in theirs:
            error(contender.result, oracles[0], race.tolerance)
    except AssertionError:  # some versions misplace the gradient of a padded average with the channels last
        cells[0] = f"{cells[0]}; PyTorch's result differs"
    if not theirs:
        return [*cells, f"{1000 * seconds:.3f}"]
    ratio = min(their_seconds) / seconds
    verdict = describe_target(race.target, ratio)
    times = f"{1000 * seconds:.3f}", f"{1000 * min(their_seconds):.3f}"
    return [*cells, *times, f"{ratio:.2f}", f"{seconds_with_tf32(theirs) / seconds:.2f}", verdict]


def _release(cupy: Any, torch: Any) -> None:
    gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()
    if torch:
        torch.cuda.empty_cache()


def _check_all(cupy: Any) -> dict[str, str]:
    """Return the failures."""
    failures: dict[str, str] = {}
    free_bytes, _ = cupy.cuda.Device().mem_info
    for group, outcomes in checks.run_groups(free_bytes, _SECONDS_FOR_CHECKS):
        errors = [outcome.error for outcome in outcomes if not outcome.failure]
        passed = f"{len(errors)} of {len(outcomes)}" if outcomes else "too little memory"
        _print_row(group, passed, f"{max(errors):.2f}" if errors else "")
        failures |= {outcome.name: outcome.failure for outcome in outcomes if outcome.failure}
    return failures


def _time_all(cupy: Any, torch: Any, deadline: float, phrases: list[str]) -> dict[str, str]:
    """Return the failures."""
    from benchmarks.gpu.timing import list_races

    failures: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for race in list_races(Path(scratch)):
            if phrases and not any(phrase in race.title for phrase in phrases):
                continue
            _release(cupy, torch)
            try:
                _print_row(race.title, *(_run(race, bool(torch)) if time.monotonic() < deadline else ["no time left"]))
            except Exception as fault:  # one run should show every fault
                is_full = "memory" in str(fault) and "out of" in str(fault).lower()
                _print_row(race.title, "too little memory" if is_full else "0 of 1")
                if not is_full:
                    failures[race.title] = traceback.format_exc(limit=-4)
    return failures


def main(phrases: list[str]) -> None:
    start = time.monotonic()
    try:
        cupy = install.load_cupy()
    except EngineError as fault:
        sys.exit(f"Error: {fault}")
    torch = _import_torch()
    _describe(cupy, torch)
    _print_row(*_COLUMNS)
    print("|---" * len(_COLUMNS) + "|")
    failures = {} if phrases else _check_all(cupy)
    failures |= _time_all(cupy, torch, start + _LAST_START, phrases)
    print(f"\nThis took {time.monotonic() - start:.0f} s.")
    for text in dict.fromkeys(failures.values()):
        print(f"\nFailed: {', '.join(name for name in failures if failures[name] == text)}\n{text}", file=sys.stderr)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main(sys.argv[1:])
