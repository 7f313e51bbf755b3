import os
from pathlib import Path

from allot_api.app import create_app
from allot_api.budget_service import BudgetService
from allot_api.context import Context, Setup
from allot_api.first_start import set_up
from allot_protocol import environment, serving
from allot_protocol.sockets import DEFAULT_PORT
from allot_protocol.text_files import FileError
from allot_store.database import Database, DatabaseAwayError, UnusableDatabaseError

environment.start_logging()
redis_url = environment.required("ALLOT_REDIS_URL")
budgets = BudgetService(environment.required("ALLOT_BUDGET_URL"), environment.secret("ALLOT_SERVICE_TOKEN"))
setup = Setup(
    redis_url,
    os.environ.get("ALLOT_AGENT_REDIS_URL") or redis_url,
    Path(environment.required("ALLOT_BLOB_DIR")),
    environment.secret("ALLOT_SECRETS_KEY") if os.environ.get("ALLOT_SECRETS_KEY") else None,
)
try:
    database = Database(environment.required("ALLOT_DATABASE_URL"))
    set_up(database)
except (UnusableDatabaseError, FileError) as error:
    environment.give_up(str(error))
except DatabaseAwayError as error:
    environment.give_up(f"Cannot use the database: {error.reason}. Check ALLOT_DATABASE_URL.")
serving.serve(create_app(Context(database, budgets, setup)), DEFAULT_PORT)
