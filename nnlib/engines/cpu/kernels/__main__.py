"""Compile half of the kernels, "0" or "1" as the first argument says, into the object file that the second names."""

import gc
import importlib
import pkgutil
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba

from nnlib.engines.cpu import kernels
from nnlib.engines.cpu.kernels import microkernel
from nnlib.engines.cpu.kernels.language import ENTRIES
from nnlib.engines.cpu.kernels.vectors import TARGET

_SLOW_TO_COMPILE = {"depthwise_3x3", "launch", "product", "winograd"}


def link_kernels(half: int) -> llvm.ModuleRef:
    """Compile one half of the kernels to LLVM, and link them into one module with the microkernels."""
    module = llvm.parse_assembly(str(microkernel.build_tile_variants()))
    for function in module.functions:  # Numba wants to find them, though it never runs what it compiles here
        llvm.add_symbol(function.name, 1)
    for name, (source, signature) in ENTRIES.items():
        if (name in _SLOW_TO_COMPILE) != (half == 1):
            continue
        compiled = numba.cfunc(signature, error_model="numpy")(source)
        part = llvm.parse_assembly(compiled.inspect_llvm())
        part.get_function(compiled.native_name).name = f"nn2dml_{name}"
        module.triple, module.data_layout = part.triple, part.data_layout
        module.link_in(part)
    for value in [*module.functions, *module.global_variables]:
        if not value.is_declaration and not value.name.startswith("nn2dml_"):
            value.linkage = "internal"
    return module


def main() -> None:
    gc.disable()  # collecting takes a fifth of the time, to save 70 MB
    for module_info in pkgutil.iter_modules(kernels.__path__):
        if module_info.name != "__main__":
            importlib.import_module(f"{kernels.__name__}.{module_info.name}")  # which registers its kernels
    module = link_kernels(int(sys.argv[1]))
    machine = TARGET.machine()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    Path(sys.argv[2]).write_bytes(machine.emit_object(module))


if __name__ == "__main__":
    main()
