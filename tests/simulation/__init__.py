"""A seeded simulation of an engine, two publishers, one target, its consumer and an operator, under faults.

cd tests && python -m simulation --faults 1000000 --jobs 2
cd tests && python -m simulation --seed 17        # one history again
"""

from simulation.seeds import seeds_of, simulate

__all__ = ["seeds_of", "simulate"]
