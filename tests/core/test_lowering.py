"""The lowered program: its job order, its flags and its listing."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tilekit as tk
from tilekit.kernel.ir import name_of

from problems import CHIPS, FAMILIES, noise, random_plan

BLOCKS = {"variant": "direct", "schedule": "matmul_v3", "single_m": 16, "single_n": 16, "cores": 1}


def job_order(**keys):
    """The (row, column) of each block of a 4 by 3 result, as one core takes them."""
    (program,) = tk.solve(tk.ops.matmul(64, 48, 32, "fp16"), "910B1", fix=BLOCKS | keys)._programs
    return " ".join(
        "".join(str(program.values[name_of(loop.index)]) for loop in program.phase.dealt) for _ in program.jobs(0)
    )


@pytest.mark.parametrize(
    ("keys", "order"),
    [
        ({"swizzle": "row"}, "00 01 02 10 11 12 20 21 22 30 31 32"),
        ({"swizzle": "column"}, "00 10 20 30 01 11 21 31 02 12 22 32"),
        ({"swizzle": "banded", "l2_split": 2}, "00 10 01 11 02 12 20 30 21 31 22 32"),
        ({"swizzle": "diagonal", "l2_split": 1}, "00 11 22 30 01 12 20 31 02 10 21 32"),
    ],
)
def test_jobs_run_in_the_swizzle(keys, order):
    assert job_order(**keys) == order


def without_wait(plan, stage, flag):
    fewer = dataclasses.replace(stage, waits=tuple(each for each in stage.waits if each != flag))
    stages = [fewer if each is stage else each for each in plan._kernel.stages]
    return dataclasses.replace(plan, _kernel=plan._kernel.replace(stages))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=6)
@given(chip=CHIPS, data=st.data())
def test_without_its_wait_a_read_races_with_the_load(family, chip, data):
    """A load's "ready" flag is the only order between its queue and its one reader, unless another flag follows it."""
    problem = data.draw(FAMILIES[family]())
    plan = random_plan(data, problem.op, chip)
    running = [stage for stage in plan._kernel.stages if stage.name in plan.graph]
    first_wait = next((s, f) for s in running for f in s.waits[::-1] if f.kind == "ready" and f.source != f.target)
    stage, flag = first_wait
    assume(sum(each.kind == "ready" and each.source == flag.source for each in stage.waits) == 1)
    with pytest.raises(tk.TilekitError, match=f"A race: stage '{stage.name}'"):
        tk.execute(without_wait(plan, stage, flag), **problem.inputs)


def test_every_wait_of_a_pipeline_is_needed():
    plan = tk.solve(tk.ops.exp(4096, "fp16"), "910B1", fix={"cores": 1, "tile_len": 512, "buffers": 2})
    waits = [(stage, flag) for stage in plan._kernel.stages for flag in stage.waits]
    assert len(waits) == plan.listing().count("wait ") == 4
    for stage, flag in waits:
        with pytest.raises(tk.TilekitError, match=f"A race.*'{flag.buffer}'"):
            tk.execute(without_wait(plan, stage, flag), np.zeros(4096))


@pytest.mark.parametrize(("stagger", "preload", "order"), list(itertools.product((0, 1), (0, 1), "mn")))
def test_transformations_keep_the_result(stagger, preload, order):
    a, b = noise((70, 200), "int8"), noise((200, 90), "int8", 1)
    fix = {"single_m": 48, "single_n": 48, "base_m": 16, "base_n": 32, "base_k": 32, "step_ka": 2, "step_kb": 1}
    fix |= {"stagger": stagger, "preload": preload, "order": order}
    plan = tk.solve(tk.ops.matmul(70, 90, 200, "int8"), "910B1", fix=fix)
    np.testing.assert_array_equal(tk.execute(plan, a, b).c, a.astype(int) @ b)


def test_a_family_is_analysed_once():
    small, large = (
        tk.solve(tk.ops.softmax(shape, "fp16"), "910B1", fix={"variant": "online"}) for shape in ((8, 500), (99, 7000))
    )
    assert small._kernel.stages is large._kernel.stages and small._kernel.sizes != large._kernel.sizes
