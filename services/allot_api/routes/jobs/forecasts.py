"""Defines the route that reads a job's forecast."""

from fastapi import APIRouter

from allot_api.context import Person, Services
from allot_api.views.forecasts import forecast_of
from allot_api.views.jobs import find_job, views
from allot_protocol.base import units
from allot_protocol.views.forecasts import Forecast

router = APIRouter(prefix="/jobs/{job_id}", tags=["jobs"])


@router.get("/forecast")
def read_forecast(services: Services, user: Person, job_id: str) -> Forecast:
    """Read the estimates for a job, which come from the site's own history.

    Where there are none, `state` and `message` say why.
    """
    with services.database.reading() as session:
        (job,) = views(session, services.site_cache, user, [find_job(session, job_id)])
        return forecast_of(session, job, units.now())
