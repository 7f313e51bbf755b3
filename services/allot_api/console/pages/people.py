import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import Response

from allot_api.auth.disabling import work_of
from allot_api.console.framework.effects import Effect
from allot_api.console.framework.forms import Form, given, validated
from allot_api.console.framework.paging import Part
from allot_api.console.framework.serving import shown_first
from allot_api.console.framework.visit import Visit
from allot_api.context import as_admin
from allot_api.routes.jobs import secrets
from allot_api.routes.site import people as api
from allot_core.base.formatting import count
from allot_protocol.base.problems import ProblemError
from allot_protocol.files.text_files import FileError, decode_file
from allot_protocol.jobs.secrets import Named, SecretValue
from allot_protocol.models.people import AddedPeople, IssuedToken, NewPeople, NewToken, NewUser, SignInLink, UserChange
from allot_protocol.models.people_table import PeopleTable
from allot_protocol.views.users import ChangedUser, Work

_ROWS = 50
_STOPPING = "Running jobs are cancelled, sessions parked and services stopped, protected or not."


def show_all(visit: Visit, added: AddedPeople | None = None, notes: Sequence[str] = ()) -> Response:
    everyone = api.list_users(visit.services, visit.user).items
    matching = [person for person in everyone if visit.query["q"].casefold() in person.name.casefold()]
    return visit.show("people.html", part=Part(matching, visit.query.page(), _ROWS), added=added, notes=notes)


def show_one(visit: Visit, issued: IssuedToken | None = None, link: SignInLink | None = None) -> Response:
    tokens = api.list_tokens(visit.services, visit.user, _name(visit)).items
    person = api.read_user(visit.services, visit.user, _name(visit))
    own = secrets.list_secrets(visit.services, visit.user).items if person.name == visit.user.name else None
    with visit.services.database.reading() as session:
        work = work_of(session, person.name, visit.now) if own is None else None
    return visit.show(
        "person.html", secrets=own, person=person, work=work, tokens=tokens[::-1], issued=issued, sign_in_link=link
    )


def _name(visit: Visit) -> str:
    return validated(NewUser, name=visit.request.path_params["name"]).name


def _add(visit: Visit) -> Response:
    admin, form = as_admin(visit.user), visit.form
    new = validated(NewUser, name=form["name"], admin="admin" in form, **given(account=form["account"]))
    api.add_user(visit.services, admin, new)
    return visit.done(f"{new.name} is added. Give them a sign-in link or a token.", f"/people/{quote(new.name)}")


def _import(visit: Visit) -> Response:
    admin, table = as_admin(visit.user), _table(visit.form)
    new = validated(NewPeople, people=table.people, tokens="tokens" in visit.form)
    added = api.add_people(visit.services, admin, visit.caller, new)
    lost = " Their first tokens cannot be shown again: make new ones on their pages." if added.tokens_as_csv else ""
    visit.done_in_place(f"Added {added.summary} already.{lost}")
    return show_all(visit, added, table.notes)


def _table(form: Form) -> PeopleTable:
    """The page's script sends a file as a data URL. Without the script only its name arrives."""
    if form["file"] and form["rows"]:
        raise ProblemError(422, "There is a file, and there are pasted rows.", "Give only one of them.")
    try:
        if not form["file"]:
            return PeopleTable(Path("The list"), form.typed("rows"))
        content = base64.b64decode(form["file"].split(";base64,")[1], validate=True)
        return PeopleTable(Path("The file"), decode_file(content, "The file"))
    except (IndexError, ValueError):
        raise ProblemError(422, "The file is empty, or did not arrive.", "Paste its rows instead.") from None
    except FileError as error:
        raise ProblemError(422, str(error), "Nobody was added.") from None


def _terms(form: Form) -> dict[str, Any]:
    return {"account": form["account"] or None, "admin": bool(form["admin"]), "disabled": bool(form["disabled"])}


def _changed(visit: Visit, *depends_on: str, **fields: Any) -> ChangedUser:
    """Only if what it depends on is still as the form showed it."""
    admin, seen = as_admin(visit.user), _terms(visit.form.as_seen())
    expected = {name: seen[name] for name in depends_on if f"saw-{name}" in visit.form}
    return api.change_user(visit.services, admin, _name(visit), validated(UserChange, **fields, expected=expected))


def _change(visit: Visit) -> Response:
    as_admin(visit.user)
    touched = {name: _terms(visit.form)[name] for name in ("account", "admin") if visit.form.is_touched(name)}
    if not touched:
        return visit.done("Nothing was changed.")
    _changed(visit, *touched, **touched)
    return visit.done("Saved.")


def _work(visit: Visit) -> Work:
    as_admin(visit.user)
    with visit.services.database.reading() as session:
        return work_of(session, _name(visit), visit.now)


def _effect_of_disabling(visit: Visit) -> Effect | None:
    work = _work(visit)
    if _name(visit) == visit.user.name:
        return None
    ticks = {"stop": f"Stop what runs too. {_STOPPING}"} if work.jobs or work.services else {}
    summary = f"Their tokens are revoked for good, and their jobs are held. Running: {work.summary}."
    return Effect(f"Disable {_name(visit)}", summary, ticks=ticks)


def _disable(visit: Visit) -> Response:
    user = _changed(visit, disabled=True, stop=(stop := "stop" in visit.form))
    done = f"Revoked {count(user.revoked_tokens, 'token')}. Held: {count(user.work.held, 'job')}."
    return visit.done(f"{user.name} is disabled. {done} {'Stopping' if stop else 'Running:'} {user.work.summary}.")


def _effect_of_stopping(visit: Visit) -> Effect:
    return Effect(f"Stop what {_name(visit)} runs", f"{_STOPPING} Running: {_work(visit).summary}.")


def _stop(visit: Visit) -> Response:
    return visit.done(f"Stopping {_changed(visit, 'disabled', stop=True).work.summary}.")


def _enable(visit: Visit) -> Response:
    user = _changed(visit, disabled=False, release="release" in visit.form)
    return visit.done(f"{user.name} is enabled. Released {count(user.released_jobs, 'job')}.")


def _release(visit: Visit) -> Response:
    return visit.done(f"Released {count(_changed(visit, 'disabled', release=True).released_jobs, 'job')}.")


def _issue(visit: Visit) -> Response:
    new = validated(NewToken, label=visit.form["label"])
    issued = api.issue_token(visit.services, visit.caller, _name(visit), new)
    visit.done_in_place(f"Token {issued.id} was made already, and cannot be shown again. If you lack it, revoke it.")
    return show_one(visit, issued=issued)


def _effect_of_revoking(visit: Visit) -> Effect | None:
    tokens = api.list_tokens(visit.services, visit.user, _name(visit)).items
    if not (token := next((each for each in tokens if each.id == visit.form["subject"] and not each.revoked_at), None)):
        return None
    summary = "Programs and browsers that use it are shut out for good."
    if token.id == visit.token.id:
        summary += " This signs you out: you need another token or a link to come back."
    return Effect(f"Revoke token {token.id}", summary, [token.label] if token.label else [])


def _revoke(visit: Visit) -> Response:
    token_id = validated(NewToken, label=visit.form["subject"]).label
    api.revoke_token(visit.services, visit.user, _name(visit), token_id)
    return visit.done("The token is revoked, and its sessions have ended.")


def _link(visit: Visit) -> Response:
    link = api.issue_sign_in_link(visit.services, visit.caller, _name(visit))
    visit.done_in_place("The link was made already, and cannot be shown again. If you lack it, make another.")
    return show_one(visit, link=link)


def _set_secret(visit: Visit) -> Response:
    name = validated(Named, name=visit.form["name"]).name
    # One line loses the spaces that came with pasting it. A key of several lines needs its last line break.
    value = visit.form.typed("value").replace("\r\n", "\n") if "\n" in visit.form["value"] else visit.form["value"]
    secrets.set_secret(visit.services, visit.user, name, validated(SecretValue, value=value))
    return visit.done(f"{name} is stored.")


def _effect_of_removing(visit: Visit) -> Effect:
    name = validated(Named, name=visit.form["subject"]).name
    return Effect(f"Remove {name}", "Its value cannot be brought back, and jobs that name it no longer get it.")


def _remove_secret(visit: Visit) -> Response:
    secrets.remove_secret(visit.services, visit.user, name := validated(Named, name=visit.form["subject"]).name)
    return visit.done(f"{name} is removed.")


ADDING = {"add": _add, "import": _import}
CHANGING = {
    "change": _change,
    "issue": _issue,
    "revoke": shown_first(_effect_of_revoking, _revoke),
    "link": _link,
    "disable": shown_first(_effect_of_disabling, _disable),
    "stop": shown_first(_effect_of_stopping, _stop),
    "enable": _enable,
    "release": _release,
    "set_secret": _set_secret,
    "remove_secret": shown_first(_effect_of_removing, _remove_secret),
}
