"""The questions that can be asked of an op or a model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tilekit.errors import TilekitError, whole
from tilekit.files import PathLike, read_document
from tilekit.hardware.catalog import ChipLike
from tilekit.hardware.chip import Budget
from tilekit.kernel.buffer import Buffer
from tilekit.kernel.primitives import Primitive
from tilekit.kernel.serialize import MissingPrimitive
from tilekit.lowering.op import Op
from tilekit.model import questions, running
from tilekit.model.lowering import solve_model
from tilekit.model.model import Model
from tilekit.model.plan import ModelPlan, model_plan_from
from tilekit.model.saving import FORMAT_VERSION as MODEL_FORMAT_VERSION
from tilekit.sim import execute as executing
from tilekit.sim import fit as fitting
from tilekit.sim import results
from tilekit.sim import timeline as events
from tilekit.sim import verify as verifying
from tilekit.sim.plan import FORMAT_VERSION, Plan
from tilekit.sim.report import Report
from tilekit.sim.setting import L2State, Setting, setting_for
from tilekit.solvers import check as checking
from tilekit.solvers import explain as explaining
from tilekit.solvers import explore as exploring
from tilekit.solvers import pareto as fronts
from tilekit.solvers import solve as solving
from tilekit.solvers.loading import plan_from
from tilekit.solvers.space import spaces_for

if TYPE_CHECKING:
    import xarray as xr

# A sweep with a cache sets this. It is called in place of `_solve`, with `_solve` and its arguments.
solve_cache: ContextVar[Callable[..., Any] | None] = ContextVar("solve_cache", default=None)


def solve(
    op_or_model: Any,
    chip: ChipLike,
    *,
    fix: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
    l2_state: L2State = "cold",
    objective: solving.Objective = "time",
    method: solving.Method = "exact",
    fuse: bool = True,
    best: int | None = None,
) -> Any:
    """The best tiling of an op, or of each kernel of a model.

    Parameters
    ----------
    op_or_model : Op or model
    chip : Chip, name or path
    fix : mapping, optional
        Tiling keys to pin; the rest are searched. For a model, such a mapping for each kernel by name.
    budget : mapping, optional
        For any on-chip memory, a size or "usable", "reported" or "physical".
    l2_state : "cold", "warm" or mapping
        Whether the inputs start in L2, as far as they fit, or the share of each input that does.
    objective : {"time", "traffic", "memory"} or callable
        Predicted time, bytes between GM and the cores, or on-chip bytes. Ties on bytes go to the faster tiling.
        A callable is given a DataFrame of `SearchSpace.features`, and returns a cost for each row.
    method : {"exact", "exhaustive", "greedy", "random", "anneal"} or callable
        A callable is given a `SearchSpace`.
    fuse : bool
        For a model, whether to fuse ops where the simulator says that it pays.
    best : int, optional
        For an op, give a list of up to this many plans whose objectives differ, the best first.

    Returns
    -------
    Plan
        A model's plan holds one for each kernel, in ``.kernels``.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.softmax((4096, 1000), "float16"), "910B1", budget={"UB": "8 KiB"})
    >>> plan.tiling["variant"], plan.gap < 0.01  # a whole row does not fit
    ('online', True)
    """
    setting = setting_for(chip, budget, l2_state)
    if isinstance(op_or_model, Model) and (best is not None or callable(objective)):
        raise TilekitError("best= and an objective of your own are for one op. Solve a kernel's plan.op with them.")
    if best is not None:
        return solving.best_few(op_or_model, setting, whole("best", best, 1, 1000), fix, objective, method)
    if cached := solve_cache.get():
        return cached(_solve, op_or_model, setting, fix=fix, objective=objective, method=method, fuse=bool(fuse))
    return _solve(op_or_model, setting, fix, objective, method, bool(fuse))


def _solve(
    op_or_model: Any,
    setting: Setting,
    fix: Mapping[str, Any] | None,
    objective: Any,
    method: solving.Method,
    fuse: bool,
) -> Any:
    if isinstance(op_or_model, Model):
        return solve_model(op_or_model, setting, fix, objective, method, fuse)
    return solving.solve(op_or_model, setting, fix, objective, method)


def check(op: Op, chip: ChipLike, tiling: Mapping[str, Any], *, budget: Budget | None = None) -> Report:
    """Whether a tiling is legal and fits. A misfit is a `Report`, never an error.

    Keys that `tiling` leaves out take the values that need least memory.

    Examples
    --------
    >>> import tilekit as tk
    >>> op = tk.ops.matmul(64, 512, 128, "float16")
    >>> report = tk.check(op, "910B1", {"base_m": 64, "base_n": 512, "base_k": 128})
    >>> report.ok, report.needed["L0B"], report.largest["base_n"]
    (False, 131072, 256)
    """
    setting = setting_for(chip, budget)
    return checking.check(spaces_for(op, setting, tiling), spaces_for(op, setting, {}))


def verify(plan: Plan) -> list[str]:
    """What a plan does that its chip's instruction tables do not allow. The list is empty if it can run.

    Examples
    --------
    >>> import tilekit as tk
    >>> tk.verify(tk.solve(tk.ops.tanh((3, 5), "float16"), "310P3"))
    []
    """
    return verifying.verify(_plan(plan))


def fit(buffers: Iterable[Buffer], chip: ChipLike, *, budget: Budget | None = None) -> Report:
    """Whether a kernel's buffers fit, by the allocator that plans use. A misfit is a `Report`, never an error.

    With a `Param` in their shapes, the report gives its largest value and the account for that value.

    Examples
    --------
    >>> import tilekit as tk
    >>> n = tk.Param("n")
    >>> buffers = [tk.Buffer("x", "UB", n, "float16", copies=3), tk.Buffer("tmp", "UB", 2 * n, "float16")]
    >>> tk.fit(buffers, "910B3", budget={"UB": "reported"}).largest["n"]
    19632
    """
    return fitting.fit(buffers, setting_for(chip, budget))


def explore(
    op: Op,
    chip: ChipLike,
    *,
    fix: Mapping[str, Any] | None = None,
    budget: Budget | None = None,
    l2_state: L2State = "cold",
    **ranges: Any,
) -> xr.Dataset:
    """The best tiling at each point of a grid, with one dimension for each of `ranges`.

    Keys that are neither fixed nor ranged are searched, for all points together.

    Returns
    -------
    xarray.Dataset
        ``feasible``, ``time_us``, its ``gap``, ``traffic_bytes``, ``peak_bytes`` and ``capacity_bytes``. Where over
        10,000 whole tilings fit, ``time_us`` is their closed form, a lower bound, and its ``attrs`` say so.

    Examples
    --------
    >>> import tilekit as tk
    >>> grid = tk.explore(tk.ops.matmul(1024, 1024, 1024, "float16"), "910B1", base_m=[128, 256], base_n=[128, 256])
    >>> grid.feasible.values.tolist()
    [[True, True], [True, False]]
    """
    return exploring.explore(op, setting_for(chip, budget, l2_state), fix or {}, ranges)


def explain(plan: Any) -> explaining.Explanation:
    """What limits a plan, and what doubling each memory or bandwidth would gain, found by solving again.

    Keys that were pinned stay pinned. A model's time is split by kind, and the gains are the whole model's.

    Returns
    -------
    str
        One sentence a line. Its ``gains`` maps each change to the predicted speed-up.

    Examples
    --------
    >>> import tilekit as tk
    >>> why = tk.explain(tk.solve(tk.ops.add(2**27, "float16"), "910B1"))
    >>> why.startswith("HBM bandwidth limits it"), max(why.gains, key=why.gains.get)
    (True, 'HBM bandwidth')
    """
    return questions.explain(plan) if isinstance(plan, ModelPlan) else explaining.explain(plan)


def pareto(
    op: Op | Model,
    chip: ChipLike,
    memory: str,
    *,
    fix: Mapping[str, Any] | None = None,
    l2_state: L2State = "cold",
    objective: str = "time",
) -> xr.Dataset:
    """The tilings that no smaller one beats, from one pass down a memory's size.

    The pass starts at the chip's capacity. Each plan answers for every size from its own peak up to its budget,
    so the next budget is below that peak, and at most 84% of the last one.

    Parameters
    ----------
    op : Op or model
        For a model, the size is that of its largest kernel, budgets fall to 71% at most, and there is no ``tiling``.
    chip : Chip, name or path
    memory : {"L1", "L0A", "L0B", "L0C", "BT", "UB"}
    fix, l2_state
        As for `solve`.
    objective : {"time", "traffic"}

    Returns
    -------
    xarray.Dataset
        Over ``size_bytes``, the memory that each plan uses: ``time_us``, ``gm_bytes``, ``gap`` and ``tiling``.
        ``compulsory_bytes`` is the floor on traffic: every input read and every output written once.

    Examples
    --------
    >>> import tilekit as tk
    >>> front = tk.pareto(tk.ops.softmax((256, 1000), "float16"), "910B1", "UB", objective="traffic")
    >>> (front.gm_bytes / front.compulsory_bytes).values[[0, -1]].round(1).tolist()
    [1.5, 1.0]
    """
    if isinstance(op, Model):
        return questions.pareto(op, setting_for(chip, None, l2_state), memory, fix, objective)
    return fronts.pareto(op, chip, memory, fix=fix, l2_state=l2_state, objective=objective)


def simulate(plan: Any) -> xr.Dataset:
    """A plan's predicted time, and what each pipe, path and memory did.

    Returns
    -------
    xarray.Dataset
        ``time_us``, its lower ``bound_us``, ``busy_us(core, pipe)``, ``traffic_bytes(path)``, ``hbm_bytes``,
        ``flops``, ``peak_bytes(memory)``, ``capacity_bytes(memory)``, ``bottleneck`` (the busiest pipe) and
        ``evidence``. For a model also ``kernel_time_us(kernel)`` and ``modelled(kernel)``, with the coordinates
        ``kind`` and ``layer``, and ``resident_bytes`` and ``fits``.

    Examples
    --------
    >>> import tilekit as tk
    >>> run = tk.simulate(tk.solve(tk.ops.add(2**20, "float16"), "910B1"))
    >>> int(run.traffic_bytes.sel(path="GM>UB"))
    4194304
    """
    return running.simulate(plan) if isinstance(plan, ModelPlan) else results.simulate(_plan(plan))


def timeline(plan: Any, *, cores: Iterable[int] | None = None) -> xr.Dataset:
    """Every event of a plan's schedule, on all cores or only on `cores`; at most 4 million.

    Returns
    -------
    xarray.Dataset
        Over ``event``: ``start_us``, ``end_us``, ``core``, ``pipe``, ``stage``, ``stall_us`` (how long the pipe
        stood idle before it) and ``waited_for`` ("data:<buffer>", "slot:<buffer>", "scalar" or "").

    Examples
    --------
    >>> import tilekit as tk
    >>> events = tk.timeline(tk.solve(tk.ops.exp(16, "float16"), "910B1"))
    >>> events["pipe"].values.tolist()
    ['MTE2', 'VECTOR', 'MTE3']
    """
    return running.timeline(plan, cores) if isinstance(plan, ModelPlan) else events.timeline(_plan(plan), cores)


def execute(plan: Any, /, *inputs: Any, **named_inputs: Any) -> xr.Dataset:
    """Run the tiled dataflow on real numbers, through poisoned buffers at their allocated addresses.

    Inputs are rounded to the op's dtypes. The limits are 5 million stage runs and 4 GiB of tensors.

    Returns
    -------
    xarray.Dataset
        One variable per output, in order. xarray cannot compute on bfloat16, so use ``.values.astype("float32")``.

    Examples
    --------
    >>> import tilekit as tk
    >>> plan = tk.solve(tk.ops.add(3, "int32"), "910B1")
    >>> tk.execute(plan, [1, 2, 3], x2=[10, 20, 30]).y.values.tolist()
    [11, 22, 33]
    """
    if isinstance(plan, ModelPlan):
        return running.execute(plan, inputs, named_inputs)
    return executing.execute(_plan(plan), inputs, named_inputs)


def load(path: PathLike, *, primitives: Iterable[type[Primitive]] = ()) -> Any:
    """A plan that ``plan.save(path)`` wrote. The file is data, and loading it runs none of it.

    Its time and gap are the installed model's, and ``saved_time_us`` is the file's. A plan that uses `primitives` of
    your own needs their classes.

    Examples
    --------
    >>> import tempfile, tilekit as tk
    >>> plan = tk.solve(tk.ops.exp(1024, "float16"), "910B1")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.load(plan.save(f"{folder}/plan.json")) == plan
    True
    """
    kind, record = read_document(path, {"plan": FORMAT_VERSION, "model_plan": MODEL_FORMAT_VERSION})
    try:
        plan = plan_from(record, path, tuple(primitives)) if kind == "plan" else model_plan_from(record, path)
        simulate(plan)  # so that a damaged graph is found now
    except MissingPrimitive as error:
        raise TilekitError(f"Cannot open the plan in {path}. {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = error if isinstance(error, ValueError) else repr(error)
        raise TilekitError(f"The plan in {path} is damaged or was edited: {cause!s:.400} Solve it again.") from error
    return plan


def _plan(plan: Any) -> Plan:
    if not isinstance(plan, Plan):
        raise TilekitError(f"Expected a plan, not {plan!r:.80}. Get one from tk.solve(op, chip).")
    return plan
