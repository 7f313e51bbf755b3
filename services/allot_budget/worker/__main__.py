"""Starts the worker."""

from allot_protocol.base.service_settings import long_lived_objects

with long_lived_objects():
    from allot_budget.worker.processes import main

main()
