"""Takes exported modules through the part of Triton-Ascend's compiler that needs no CANN: to Triton IR, then linalg.

Run as ``python front_end.py MODULE...`` with TRITON_INTERPRET unset. It prints a line for each module that fails.
"""

import inspect
import runpy
import subprocess
import sys


def lower(kernel, *args, grid, warmup, **given):
    from triton._C.libtriton import ir
    from triton.backends.ascend.compiler import AscendBackend, NPUOptions
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    backend = AscendBackend(GPUTarget("npu", "Ascend910B2", 0))
    assert set(given) <= set(NPUOptions.__dataclass_fields__), given
    options, stages, context = backend.parse_options(given), {}, ir.context()
    signature = {name: kernel._type_of(kernel._key_of(arg)) for name, arg in zip(kernel.arg_names, args, strict=True)}
    ir.load_dialects(context)
    backend.add_stages(stages, options)
    module = ASTSource(kernel, signature).make_ir(options, backend.get_codegen_implementation(), {}, context)
    metadata = dict(vars(options))
    assert "func.func" in stages["ttadapter"](stages["ttir"](module, metadata), metadata)


def main(paths):
    import torch
    import triton

    triton.JITFunction.run = lower
    for path in paths:
        run = runpy.run_path(path)["run"]
        run.__globals__["checked"] = lambda name, tensor, shape, dtype: torch.empty(shape, dtype=dtype, device="meta")
        try:
            run(*inspect.signature(run).parameters)
        except subprocess.CalledProcessError as error:
            print(path, error.returncode, " ".join(error.stderr.decode().split())[:400])
        except Exception as error:
            print(path, " ".join(f"{error.__cause__!r} {error!r}".split())[:400])


if __name__ == "__main__":
    main(sys.argv[1:])
