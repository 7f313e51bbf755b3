from allot_budget.app import create_app
from allot_budget.worker import create_celery
from allot_protocol import environment, heartbeats, logs, serving
from allot_protocol.sockets import DEFAULT_PORT
from allot_store.schema import open_when_set_up

logs.start_logging("budget")
token, redis_url = environment.secret("ALLOT_SERVICE_TOKEN"), environment.required("ALLOT_REDIS_URL")
database = open_when_set_up()
heartbeats.start_beating("budget", redis_url)
serving.serve(create_app(database, redis_url, create_celery(database, redis_url), token), DEFAULT_PORT + 1)
