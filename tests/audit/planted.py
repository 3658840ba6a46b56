"""Faults that the audit must catch. They are patched in here: the product has no switch for any."""

from dataclasses import replace
from unittest.mock import patch

from accountant_server.engines import dialect, statements
from accountant_server.kernel.noise.sampler import Sampler
from accountant_server.sql import noisy
from tests.audit.cases import CASES, audit
from tests.conftest import connect, in_process


def half_the_noise():
    add_noise = Sampler.add_noise
    return patch.object(
        Sampler,
        "add_noise",
        lambda self, values, noise: add_noise(self, values, replace(noise, scale=noise.scale / 2)),
    )


def missing_clamp():
    return patch.dict(dialect.TEMPLATES, clamp="{0}", clamp_float="{0}")


def missing_weight():
    weighted = statements._Builder._weighted

    def unweighted(builder, *arguments):
        builder._all_light = True
        return weighted(builder, *arguments)

    return patch.object(statements._Builder, "_weighted", unweighted)


def low_key_threshold():
    return patch.object(noisy, "key_threshold", return_value=0.0)


PLANTED = {
    "half the noise": (half_the_noise, "count"),
    "a missing clamp": (missing_clamp, "sum"),
    "a missing weight": (missing_weight, "heavy unit"),
    "a low key threshold": (low_key_threshold, "private keys"),
}


def audit_with_fault(folder, name, trials):
    fault, case = PLANTED[name]
    with fault(), in_process(folder / "home") as server, connect(server) as client:
        return audit(client, folder, CASES[case], trials)
