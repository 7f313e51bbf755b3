import os
from pathlib import Path

from allot_api.app import create_app
from allot_api.budget_service import BudgetService
from allot_api.context import Context
from allot_api.first_start import set_up
from allot_api.log_store import LogStore
from allot_protocol import environment, serving, streams
from allot_protocol.sockets import DEFAULT_PORT
from allot_protocol.text_files import FileError
from allot_store.database import Database, DatabaseAwayError, UnusableDatabaseError

environment.start_logging()
redis_url = environment.required("ALLOT_REDIS_URL")
budgets = BudgetService(environment.required("ALLOT_BUDGET_URL"), environment.secret("ALLOT_SERVICE_TOKEN"))
logs = LogStore(Path(environment.required("ALLOT_BLOB_DIR")) / "logs")
try:
    database = Database(environment.required("ALLOT_DATABASE_URL"))
    set_up(database)
except (UnusableDatabaseError, FileError) as error:
    environment.give_up(str(error))
except DatabaseAwayError as error:
    environment.give_up(f"Cannot use the database: {error.reason}. Check ALLOT_DATABASE_URL.")
agent_redis_url = os.environ.get("ALLOT_AGENT_REDIS_URL") or redis_url
serving.serve(create_app(Context(database, streams.connect(redis_url), budgets, logs, agent_redis_url)), DEFAULT_PORT)
