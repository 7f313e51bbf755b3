"""Each fault does its harm, yields whether that is to last a while, and then undoes what nothing else would."""

import contextlib

import psutil
import redis

from tests.harness import is_alive, wait_for

SERVICES = ("api", "api-2", "budget", "budget-2", "scheduler", "scheduler-2", "worker", "redis")
SCHEDULERS = ("scheduler", "scheduler-2")


def catalogue(stage):
    """By kind and target. Two faults with one target never overlap."""
    faults = {("flush", "redis"): lambda: _flush(stage), ("fill disk", "head"): lambda: _fill(stage.disk)}
    for name in SERVICES:
        faults["kill", name] = lambda name=name: _kill_service(stage, name)
        faults["freeze", name] = lambda name=name: _freeze([stage.site.child(name)])
    for agent in stage.agents:
        faults["kill agent", agent.name] = lambda agent=agent: _kill_agent(agent)
        faults["freeze agent", agent.name] = lambda agent=agent: _freeze([agent.process])
        faults["kill supervisor", agent.name] = lambda agent=agent: _kill_supervisor(agent)
        faults["freeze supervisor", agent.name] = lambda agent=agent: _freeze(_a_supervisor(agent))
        faults["fill disk", agent.name] = lambda agent=agent: _fill(agent.disk)
    faults["cut off", "far"] = lambda: _cut_off(stage)
    faults["shrink", "far"] = lambda: _shrink(stage.agents[-1])
    faults["long outage", "schedulers"] = lambda: _freeze([stage.site.child(name) for name in SCHEDULERS])
    faults["restore", "site"] = lambda: _restore(stage)
    if stage.postgresql:
        faults["crash", "postgresql"] = lambda: _crash(stage.postgresql)
    return faults


def parts_of(target, faults):
    """The targets that no other fault may strike meanwhile."""
    return sorted({"schedulers": SCHEDULERS, "site": {each for _, each in faults}}.get(target, [target]))


class NothingToHarmError(Exception):
    pass


def _a_supervisor(agent):
    if not (found := agent.supervisors()):
        raise NothingToHarmError
    return found[-1:]


@contextlib.contextmanager
def _kill_service(stage, name):
    """`allot up` starts it again."""
    (victim := stage.site.child(name)).kill()
    wait_for(lambda: not is_alive(victim.pid))
    yield False
    stage.site.child(name)


@contextlib.contextmanager
def _freeze(processes):
    for process in processes:
        process.suspend()
    yield True
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@contextlib.contextmanager
def _kill_agent(agent):
    agent.kill()
    yield True
    agent.start()


@contextlib.contextmanager
def _shrink(agent):
    agent.restart_with(gpus=2)
    yield True
    agent.restart_with(gpus=8)


@contextlib.contextmanager
def _restore(stage):
    """What happens while it lasts is lost."""
    backup = stage.back_up()
    yield True
    stage.restore(backup)


@contextlib.contextmanager
def _kill_supervisor(agent):
    _a_supervisor(agent)[0].kill()
    yield False


@contextlib.contextmanager
def _flush(stage):
    with redis.Redis.from_url(stage.redis_url, ssl_ca_certs=stage.site.data / "authority.pem") as connection:
        wait_for(lambda: _try(connection.flushall))
    yield False


@contextlib.contextmanager
def _fill(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, contextlib.suppress(OSError):
        while filler.write(bytes(2**22)):
            pass
    yield True
    (disk / "filler").unlink()


@contextlib.contextmanager
def _cut_off(stage):
    stage.set_link("down")
    yield True
    stage.set_link("up")


@contextlib.contextmanager
def _crash(postgresql):
    postgresql.stop(crash=True)
    yield True
    postgresql.start()


def _try(command):
    with contextlib.suppress(redis.ConnectionError):
        return command()
