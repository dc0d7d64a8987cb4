"""The public names and their signatures, which are kept for ever.

After adding to them, list them again with: python tests/release/test_surface.py > tests/release/surface.txt
A line of that file is never removed, and changes only by gaining an optional parameter.
"""

import enum
import inspect
from pathlib import Path

import tilekit as tk
from tilekit import cli
from tilekit.ascendc import vendor
from tilekit.model.plan import ModelPlan

MODULES = {"tk": tk, "ops": tk.ops, "plot": tk.plot, "mlir": tk.mlir, "onnx": tk.onnx, "datasets": tk.datasets}
MODULES |= {"ascendc": tk.ascendc, "ascendc.vendor": vendor}
RETURNED = (tk.Chip, tk.Model, tk.Plan, tk.Report, tk.Builder, tk.SearchSpace, ModelPlan)
RETURNED += (tk.ascendc.Outcome, tk.ascendc.TilingContext)


def signature(function):
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def lines_of(name, item):
    if isinstance(item, enum.EnumType):
        yield f"{name}: {' '.join(f'{key}={member.value}' for key, member in item.__members__.items())}"
    elif inspect.isclass(item):
        made_by_users = item not in RETURNED and not issubclass(item, Exception)
        yield name + (signature(item) if made_by_users else "")
        own = [base for base in item.__mro__ if base.__module__.startswith("tilekit")]
        members = {key for base in own for key in (*vars(base), *getattr(base, "__dataclass_fields__", ()))}
        for key in sorted(key for key in members if not key.startswith("_")):
            member = getattr(item, key, None)
            yield f"{name}.{key}" + (
                signature(member) if inspect.isfunction(member) or inspect.ismethod(member) else ""
            )
    else:
        yield name + (signature(item) if inspect.isfunction(item) else "")


def surface():
    for prefix, module in MODULES.items():
        for name in sorted(module.__all__):
            yield from lines_of(f"{prefix}.{name}", getattr(module, name))
    yield from lines_of("a model's plan", ModelPlan)
    for name, command in cli._parser()._subparsers._group_actions[0].choices.items():
        for action in command._actions[1:]:
            yield f"tilekit {name} {' '.join(action.option_strings) or action.dest}"


def test_the_public_surface_is_the_listed_one():
    assert list(surface()) == Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()


def test_every_public_function_and_class_has_an_example():
    items = {f"{prefix}.{name}": getattr(module, name) for prefix, module in MODULES.items() for name in module.__all__}
    documented = {name: item for name, item in items.items() if inspect.isfunction(item) or inspect.isclass(item)}
    bare = [name for name, item in documented.items() if ">>>" not in (item.__doc__ or "")]
    assert [name for name in bare if not isinstance(items[name], enum.EnumType)] == []


if __name__ == "__main__":
    print(*surface(), sep="\n")
