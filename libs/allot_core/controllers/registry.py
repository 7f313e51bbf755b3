"""Lists the kinds of job. To add one, write its `Controller` in this folder and add it to `CONTROLLERS`."""

from allot_core.controllers.base import Controller, dedicated_jobs
from allot_core.controllers.batch import BatchController
from allot_core.controllers.service import ServiceController
from allot_core.controllers.session import SessionController
from allot_core.model.booked_slots import Booking
from allot_core.model.jobs import BATCH, Job
from allot_core.state.site import Site

CONTROLLERS: dict[str, Controller] = {
    controller.kind: controller
    for controller in (
        BatchController(),
        SessionController(),
        ServiceController(),
    )
}


def controller_of(job: Job) -> Controller:
    return CONTROLLERS[job.kind]


def controller_of_booking(site: Site, booking: Booking) -> Controller:
    """Returns the controller of the jobs to which a booking is dedicated, or else that of batch jobs."""
    return CONTROLLERS[next((job.kind for job in dedicated_jobs(site, booking)), BATCH)]
