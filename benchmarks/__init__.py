"""Speed and memory targets, as ratios within one run: `python -m benchmarks [NAME...]`.

A run without names leaves out soak, searching, sampling and instructions. The groups that send traffic need Linux and
wrk. memory_cap needs prlimit, fleet and soak need PostgreSQL's programs, sampling needs py-spy, and instructions needs
valgrind.

To add a group, add a module whose `run()` yields `harness.Row`s. `harness.measure` does the timing.
"""
