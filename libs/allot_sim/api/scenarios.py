"""Exports the types of a scenario, and the ways to read, write, generate and import one."""

from allot_sim.reporting.output import new_folder
from allot_sim.scenario.files import read_scenario, write_scenario
from allot_sim.scenario.generate import generate
from allot_sim.scenario.live_history import from_live_site
from allot_sim.scenario.model import JobRequest, NodeHardware, Scenario, ScenarioSite, SimulatedBooking, SimulatedJob
from allot_sim.scenario.three_regions import THREE_REGION_ASSUMPTIONS, generate_three_regions
from allot_sim.slurm.importer import import_sacct
from allot_sim.slurm.site_draft import draft_site

__all__ = [
    "THREE_REGION_ASSUMPTIONS",
    "JobRequest",
    "NodeHardware",
    "Scenario",
    "ScenarioSite",
    "SimulatedBooking",
    "SimulatedJob",
    "draft_site",
    "from_live_site",
    "generate",
    "generate_three_regions",
    "import_sacct",
    "new_folder",
    "read_scenario",
    "write_scenario",
]
