"""Closed-form sums of a stage's quantities over its loops, with full and tail tiles counted apart."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from tilekit.kernel.expr import (
    Expr,
    Term,
    ceildiv,
    equal,
    in_order,
    make,
    maximum,
    minimum,
    names_in,
    product,
    substituter,
    where,
)
from tilekit.kernel.graph import Kernel
from tilekit.kernel.ir import Loop, Stage
from tilekit.lowering.dealing import dealt
from tilekit.lowering.hoist import reuse

Factors = tuple[Term, ...]


def polynomial(term: Term, moving: frozenset[str]) -> dict[Factors, Term]:
    """`term` as a sum of products of factors that move with the loops, each with a coefficient that does not."""
    if type(term) is not Expr or moving.isdisjoint(term.names):
        return {(): term}
    if term.op not in ("add", "mul"):
        return {(term,): 1}
    left, right = (polynomial(arg, moving) for arg in term.args)
    if term.op == "add":
        pairs = [*left.items(), *right.items()]
    else:
        pairs = [(a + b, x * y) for a, x in left.items() for b, y in right.items()]
    merged: dict[Factors, Term] = {}
    for factors, coefficient in pairs:
        merged[factors] = merged.get(factors, 0) + coefficient
    return merged


class Sums:
    """Totals for the stages of one kernel. Loops that do not share a factor are summed apart, so the work is small."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._reuse = kernel.derived(reuse)
        self._facts = {1, *(rule.holds for rule in kernel.rules)}
        self._done: dict[tuple[str, Factors], Term] = {}
        self._sums: dict[tuple[Term, Loop], Term] = {}
        self._summed: dict[Term, tuple[Expr, Loop]] = {}
        self._cases: dict[tuple[Expr, int], Callable[[Term], Term]] = {}

    def on_first_core(self, stage: Stage, term: Term) -> Term:
        """The sum of `term` over every run of the stage on core 0, in one round of its phase."""
        once = where(self._reuse[stage.name].across_jobs, 1 / dealt(stage.phase, "waves"), 1)
        return self._over_jobs(stage, term, "waves_by_kind") * once

    def in_smallest_job(self, stage: Stage, term: Term) -> Term:
        """The same in one job of the smallest kind, on whichever core runs it."""
        return self._over_jobs(stage, term, "smallest_by_kind")

    def on_all_cores(self, stage: Stage, term: Term) -> Term:
        """The same over all cores."""
        share = dealt(stage.phase, "active") / dealt(stage.phase, "jobs")
        return self._over_jobs(stage, term, "jobs_by_kind") * where(self._reuse[stage.name].across_jobs, share, 1)

    def within(self, term: Term, loops: tuple[Loop, ...]) -> Term:
        """The sum of `term` over every trip of these nested loops."""
        total: Term = 0
        for factors, coefficient in polynomial(term, _moving(loops)).items():
            for loop in loops[::-1]:
                factors = self._over_loop(factors, loop)
            total += product(factors) * coefficient
        return total

    def _over_jobs(self, stage: Stage, term: Term, weights: str) -> Term:
        total: Term = 0
        for factors, coefficient in polynomial(
            term, _moving(self._kernel.phases[stage.phase].dealt + stage.loops)
        ).items():
            if (stage.name, factors) not in self._done:
                depends = [self._reuse[stage.name].depends[loop.name] for loop in stage.loops]
                self._done[stage.name, factors] = self._in_job(factors, stage.loops, depends)
            total += make("weigh", dealt(stage.phase, weights), self._done[stage.name, factors]) * coefficient
        return total

    def _in_job(self, factors: Factors, loops: tuple[Loop, ...], depends: list[Term]) -> Term:
        test = next((node.args[0] for node in in_order(depends) if node.op == "where"), None)
        if test is not None:  # which loops the slice follows turns on the tiling, so take the cases apart
            return where(test, *(self._in_case(test, case, factors, loops, depends) for case in (1, 0)))
        # Each alternative is a condition, and the sum if the stage is skipped exactly that far out.
        alternatives: list[tuple[Term, Factors]] = [(1, factors)]
        unchanged: Term = 1
        for loop, needed in zip(loops[::-1], depends[::-1]):
            held = not needed and unchanged != 0
            condition, furthest = alternatives[-1]
            if held and condition == unchanged:
                alternatives.pop()
            alternatives = [(each, self._over_loop(partial, loop)) for each, partial in alternatives]
            if held:
                alternatives.append((unchanged, furthest))
            else:
                # In a single trip its tile is all of it. Saying so changes no value, but keeps bounds tight.
                whole = {loop.upper_size: loop.upper} if isinstance(loop.upper_size, Expr) else {}
                unchanged = substituter(whole)(unchanged) * loop.one_trip
        total: Term = 0
        for condition, partial in alternatives:
            total = where(condition, product(partial), total)
        return total

    def _in_case(self, test: Expr, case: int, factors: Factors, loops: tuple[Loop, ...], depends: list[Term]) -> Term:
        if (test, case) not in self._cases:
            self._cases[test, case] = substituter({test: case})
            self._facts |= set(map(self._cases[test, case], self._facts))
        given = self._cases[test, case]
        loops = tuple(
            dataclasses.replace(loop, extent=given(loop.extent), step=given(loop.step), upper=given(loop.upper))
            for loop in loops
        )
        return self._in_job(tuple(map(given, factors)), loops, list(map(given, depends)))

    def _over_loop(self, factors: Factors, loop: Loop) -> Factors:
        inside = product(factor for factor in factors if not loop.names.isdisjoint(names_in(factor)))
        if (inside, loop) not in self._sums:
            self._sums[inside, loop] = self._sum(inside, loop)
        return (*(factor for factor in factors if loop.names.isdisjoint(names_in(factor))), self._sums[inside, loop])

    def _sum(self, term: Term, loop: Loop) -> Term:
        extent, step = loop.extent, loop.step
        if type(term) is not Expr:
            return ceildiv(extent, step) * term
        if term is loop.size:
            return extent
        if term.op in ("ceildiv", "floordiv") and term.args[0] is loop.size and self._divides(term.args[1], step):
            return make(term.op, extent, term.args[1])  # exact without the step, so bounds hold before it is chosen
        if term in self._summed:
            part, inner = self._summed[term]
            if inner.extent is loop.size and loop.names.isdisjoint(part.names) and self._divides(inner.step, step):
                return self._sum(part, dataclasses.replace(inner, extent=extent))  # two even cuts are one
        tail = extent % step
        at_step, at_tail = (substituter({loop.size: size})(term) for size in (step, tail))
        total = extent // step * at_step + minimum(tail, 1) * at_tail
        if term.op == "mul" and getattr(term.args[1], "op", "") == "ceildiv" and term.args[1].args[0] is loop.size:
            # A count of inner trips is at least 1. Saying so changes no value, but keeps bounds tight.
            total = maximum(total, self._sum(term.args[0], loop))
        self._summed[total] = term, loop
        return total

    def _divides(self, unit: Term, term: Term) -> bool:
        """Whether every legal tiling makes `term` a multiple of `unit`."""
        if term == unit or equal(term % unit, 0) in self._facts:
            return True
        if type(term) is not Expr:
            return False
        if term.op == "var":
            key = self._kernel.keys.get(term.args[0])
            return key is not None and type(unit) is int and key.multiple % unit == 0
        if term.op == "mul":
            return any(self._divides(unit, arg) for arg in term.args)
        return term.op in ("min", "max", "where") and all(self._divides(unit, arg) for arg in term.args[-2:])


def _moving(loops: tuple[Loop, ...]) -> frozenset[str]:
    return frozenset().union(*(loop.names for loop in loops))
