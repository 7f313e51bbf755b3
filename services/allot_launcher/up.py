"""Takes `allot up` from an empty folder to a site that is ready, and down again."""

import contextlib
import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from allot import AllotError, Client
from allot_core.api.units import count
from allot_launcher.certificate import given_by_the_operator, issued_by_the_site
from allot_launcher.demo import site as demo_site
from allot_launcher.demo import story
from allot_launcher.local_site import DATABASE, MOVED, prepare
from allot_launcher.options import LaunchError, Options, say
from allot_launcher.services import Services, StopAskedError
from allot_protocol.base import folders, tls
from allot_protocol.base.sockets import is_loopback, listen
from allot_protocol.files.yaml_files import read_file
from allot_protocol.models.nodes import Node
from allot_protocol.settings.site import SiteFile
from allot_store.db import Database
from allot_store.seed import FIRST_ADMIN


def up(options: Options) -> None:
    site = demo_site.site_file() if options.demo else read_file(options.site, SiteFile) if options.site else None
    folder = (options.data or folders.data_home() / ("demo" if options.demo else "site")).absolute()
    certificate = given_by_the_operator(options)
    tls.context_for("https" if tls.ca_file() else "")  # Refuses a file that holds no certificate.
    with (
        folders.claim(folder, "allot up"),
        listen(options.listen, options.port, "--listen or --port") as listener,
    ):
        if options.demo:
            _clear_for_demo(folder, is_ours=options.data is None)
        credentials = folder / "credentials.json"
        credentials.unlink(missing_ok=True)
        # A relative path, so that no character of the folder's name can be taken for part of a URL.
        os.chdir(folder)
        database_url = (not options.demo and os.environ.get("ALLOT_DATABASE_URL")) or f"sqlite:///{DATABASE}"
        if database_url == f"sqlite:///{DATABASE}" and Path(MOVED).exists() and not Path(DATABASE).exists():
            raise LaunchError(f"The site in {folder} has moved to another database. Set ALLOT_DATABASE_URL.")
        state, nodes = prepare(folder, database_url, options, site)
        if options.has_own_authority and state.authority:
            certificate = issued_by_the_site(state.authority, folder, options)
        os.environ.update({"ALLOT_CA_FILE": certificate.authority} if certificate else {})
        if options.demo:
            with contextlib.closing(Database(database_url)) as database:
                demo_site.add_history(database)

        services = Services(folder, options, listener, certificate)
        with contextlib.suppress(StopAskedError), Client(services.url, state.admin_token) as admin:
            try:
                services.start(database_url, state, nodes)
                services.wait_until_ready(lambda: _have_reported(admin, [*nodes]))
                known = {"url": services.url, "token": state.admin_token}
                names_it = certificate and certificate.own_authority and tls.fingerprint_in(state.admin_token)
                trust = {"ca_file": certificate.authority} if certificate and not names_it else {}
                folders.write_private(credentials, json.dumps(known | trust))
                _say_ready(admin, services.public_url, folder)
                if certificate and certificate.own_authority:
                    say(f"  Its authority: {tls.fingerprint_of(certificate.own_authority)}")
                if not is_loopback(options.listen) and all(node.name in nodes for node in _nodes(admin)):
                    _say_how_to_join(admin, services.public_url)
                if options.demo:
                    story.play(admin, services)
                    say(f"\nSee it all in the console: {_sign_in_link(admin, services.public_url)}")
                _say_how_to_begin(admin, credentials if options.data else None)
                while True:
                    services.pause(60)
                    services.renew_certificate()
            finally:
                services.shut_down()
    say("Stopped.")


def _clear_for_demo(folder: Path, *, is_ours: bool) -> None:
    if not is_ours and (folder / DATABASE).exists():
        raise LaunchError(f"{folder} already holds a site. Start it without --demo, or name an empty folder.")
    for path in folder.iterdir() if is_ours else []:
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != "lock":
            path.unlink()


def _nodes(admin: Client) -> list[Node]:
    return admin.nodes.list().items


def _have_reported(admin: Client, names: list[str]) -> bool:
    try:
        return all(node.state != "unreachable" for node in _nodes(admin) if node.name in names)
    except AllotError:
        return False


def _say_ready(admin: Client, url: str, folder: Path) -> None:
    nodes = [node for node in _nodes(admin) if node.state != "unreachable"]
    kind = "virtual GPUs" if nodes and all(node.virtual for node in nodes) else "GPUs"
    if instances := sum(len(node.mig) for node in nodes):
        kind += f" and {count(instances, 'MIG instance')}"
    say(f"Allot is ready at {url}, with {sum(node.gpus for node in nodes)} {kind} on {count(len(nodes), 'node')}.")
    say(f"  Console:       {_sign_in_link(admin, url)}")
    say("                 (That link signs you in once. `allot console` makes another.)")
    say(f"  Guide:         {url}/guide/")
    say(f"  API reference: {url}/docs")
    say(f"  Data and logs: {folder}")
    if nodes and os.geteuid() != 0:
        say("  Without root, jobs run only as your own account, and their CPUs and memory are not limited.")


def _sign_in_link(admin: Client, url: str) -> str:
    return url + admin.users.sign_in_link(admin.me().name).path


def _say_how_to_join(admin: Client, url: str) -> None:
    token = admin.tokens.add(admin.me().name, label="allot up", scope="join", lasts="1d").token
    say(f"\nOn each GPU host, as root, within a day:\n  ALLOT_TOKEN={token} allot join {url}")


def _say_how_to_begin(admin: Client, credentials: Path | None) -> None:
    beside_python = Path(sys.executable).with_name("allot")
    on_path = shutil.which("allot")
    allot = "allot" if not beside_python.exists() or on_path == str(beside_python) else shlex.quote(str(beside_python))
    say("\nIn another terminal:")
    if credentials:
        say(f"  {allot} login --file {shlex.quote(str(credentials))}")
    leaves = [budget for budget in admin.budgets.standings().items if budget.leaf]
    own = [budget for budget in leaves if FIRST_ADMIN in budget.members] or leaves
    choice = f" --budget {own[0].path}" if len(own) > 1 else ""
    say(f"  {allot} run{choice} -- printenv CUDA_VISIBLE_DEVICES" if _nodes(admin) else f"  {allot} nodes add NAME")
    say("Ctrl-C shuts the site down.")
