"""Faults that the audit must catch. They are patched in here: the product has no switch for any."""

from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

from accountant_server.kernel import compile, purse
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.kernel.operators import OPERATORS
from tests.audit.cases import CASES, audit
from tests.conftest import connect, in_process


def less_noise(times):
    add_noise = Sampler.add_noise

    def weaker(sampler, values, noise, *sources):
        return add_noise(sampler, values, replace(noise, scale=noise.scale / times), *sources)

    return lambda: patch.object(Sampler, "add_noise", weaker)


def missing_weight():
    return patch.object(compile._Sums, "_may_pass", lambda _, tally: bool(tally.edges))


def missing_clamp():
    """In the front end and in the kernel: either alone would hold."""
    total, both = compile._Sums._total, ExitStack()

    def unclamped(sums, tally, *rest):
        return total(sums, tally._replace(bound=2**50), *rest)

    both.enter_context(patch.object(compile._Sums, "_total", unclamped))
    both.enter_context(patch.dict(OPERATORS["clamp"].sql, duckdb="{0}"))
    return both


def low_key_threshold():
    return patch.object(purse, "key_threshold", return_value=0.0)


# Each with the case that must show it.
PLANTED = {
    "noise 1.5 times too small": (less_noise(1.5), "count"),
    "a missing clamp": (missing_clamp, "sum"),
    "a missing weight": (missing_weight, "heavy unit"),
    "a low key threshold": (low_key_threshold, "a key of its own"),
    "half the noise on keys": (less_noise(2), "a key at the threshold"),
    "next to no noise on a median": (less_noise(100), "median, in a gap"),
    "next to no noise on suggested bounds": (less_noise(100), "suggested bounds"),
}


def audit_with_fault(folder, name, trials):
    fault, case = PLANTED[name]
    with fault(), in_process(folder / "home") as server, connect(server) as client:
        return audit(client, folder, CASES[case], trials)
