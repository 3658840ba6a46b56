"""SQL around the private aggregates: it reads only noisy results and public tables.

    split      a statement → releases, the constants that they wait for, and an outer query
    bind       an outer query → its columns, before anything is charged
    run        noisy results and public tables → the answer, in a process of its own

Privacy does not rest on this package. The planner and the kernel check each release as they do any
query, and the process that runs an outer query is never given a private row.
"""
