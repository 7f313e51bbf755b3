"""Maps each path of the console to its page, and adds them all to the API's application."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from allot_api.console.framework.background_cache import BackgroundCache
from allot_api.console.framework.serving import Page, unknown_page
from allot_api.console.pages.budgets import bookings, budgets, draft, history, time_requests, usage
from allot_api.console.pages.jobs import job, jobs, my_jobs, submit
from allot_api.console.pages.site import attention, nodes, overview, people, schedule, sign_in
from allot_api.context import Context

PAGES = {
    "/": Page(overview.show),
    "/attention": Page(attention.show, attention.ACTIONS),
    "/budgets": Page(budgets.show, budgets.ACTIONS),
    "/budgets/draft": Page(draft.show, draft.ACTIONS),
    "/bookings": Page(bookings.show, bookings.ACTIONS),
    "/history": Page(history.show, history.ACTIONS),
    "/requests": Page(time_requests.show_all, time_requests.LIST_ACTIONS),
    "/requests/{id:int}": Page(time_requests.show_one, time_requests.REQUEST_ACTIONS),
    "/my-jobs": Page(my_jobs.show, my_jobs.ACTIONS),
    "/jobs": Page(jobs.show, jobs.ACTIONS),
    "/jobs.csv": Page(jobs.export),
    "/jobs/new": Page(submit.show, submit.ACTIONS),
    "/jobs/{id}": Page(job.show, job.ACTIONS),
    "/jobs/{id}/log.txt": Page(job.download_log),
    "/jobs/{id}/script.sh": Page(job.download_script),
    "/jobs/{id}/files/{kind}.tar": Page(job.download_files),
    "/schedule": Page(schedule.show),
    "/usage": Page(usage.show),
    "/usage.csv": Page(usage.export),
    "/nodes": Page(nodes.show, nodes.ACTIONS),
    "/nodes/{name}": Page(nodes.show_one, nodes.ACTIONS),
    "/people": Page(people.show_all, people.LIST_ACTIONS),
    "/people/{name}": Page(people.show_one, people.PERSON_ACTIONS),
    "/sign-out": Page(sign_in.show_signing_out, sign_in.SIGN_OUT_ACTIONS),
}


def add_console(app: FastAPI, context: Context) -> None:
    cache = BackgroundCache()
    for path, page in PAGES.items():
        app.add_route(path, page.endpoint(context, cache), page.methods, include_in_schema=False)
    app.add_route("/sign-in", sign_in.endpoint(context), ["GET", "POST"], include_in_schema=False)
    app.add_route("/sign-in/provider", sign_in.to_the_provider(context), ["GET"], include_in_schema=False)
    app.add_route(sign_in.CALLBACK, sign_in.from_the_provider(context), ["GET"], include_in_schema=False)
    app.router.default = unknown_page(app.router.default)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
