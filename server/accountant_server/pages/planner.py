"""The planner as a page. Every number is computed here, and its script only looks them up."""

from dataclasses import asdict

import numpy as np
from scipy.stats import laplace, norm

from accountant_server.pages.rendering import render
from accountant_server.planning.grid import grid_around
from accountant_server.planning.methods import METHODS
from accountant_server.planning.queries import MOST_QUERIES, QueryPlan


def planner_page(plan: QueryPlan) -> str:
    grid = grid_around(plan)
    offsets = np.linspace(-8, 8, 321)  # in multiples of the noise's scale
    data = asdict(grid) | {
        "start": {
            "epsilons": grid.epsilons.index(plan.epsilon),
            "deltas": grid.deltas.index(plan.delta),
            "queries": grid.queries.index(plan.queries),
        },
        "mostQueries": MOST_QUERIES,
        "offsets": offsets.tolist(),
        "densities": {
            "gaussian": norm.pdf(offsets).tolist(),
            "laplace": laplace.pdf(offsets).tolist(),
        },
    }
    return render("planner", data, plan=plan, methods=METHODS)
