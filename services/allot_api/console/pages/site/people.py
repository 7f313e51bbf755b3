"""Shows the list of people and each person's page, with their account, tokens and secrets."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fastapi import Response

from allot_api.auth.disabling import work_of
from allot_api.console.framework.confirmations import Confirmation
from allot_api.console.framework.forms import Form, given, validated
from allot_api.console.framework.page_context import PageContext
from allot_api.console.framework.paging import ListPage
from allot_api.console.framework.serving import with_confirmation
from allot_api.context import as_admin
from allot_api.routes.jobs import secrets
from allot_api.routes.site import people as api
from allot_core.api.units import count
from allot_protocol.base.problems import ProblemError
from allot_protocol.files.text_files import FileError, decode_file
from allot_protocol.jobs.secrets import SecretName, SecretValue
from allot_protocol.models.people import AddedPeople, IssuedToken, NewPeople, NewToken, NewUser, SignInLink, UserChange
from allot_protocol.models.people_table import PeopleTable
from allot_protocol.views.users import ChangedUser, Work

_ROWS = 50
_STOPPING = "Running jobs are cancelled, sessions parked and services stopped, protected or not."


def show_all(ctx: PageContext, added: AddedPeople | None = None, notes: Sequence[str] = ()) -> Response:
    everyone = api.list_users(ctx.services, ctx.user).items
    matching = [person for person in everyone if ctx.query["q"].casefold() in person.name.casefold()]
    return ctx.show("people.html", part=ListPage(matching, ctx.query.page(), _ROWS), added=added, notes=notes)


def show_one(ctx: PageContext, issued: IssuedToken | None = None, link: SignInLink | None = None) -> Response:
    tokens = api.list_tokens(ctx.services, ctx.user, _name(ctx)).items
    person = api.read_user(ctx.services, ctx.user, _name(ctx))
    own = secrets.list_secrets(ctx.services, ctx.user).items if person.name == ctx.user.name else None
    with ctx.services.database.reading() as session:
        work = work_of(session, person.name, ctx.now) if own is None else None
    return ctx.show(
        "person.html", secrets=own, person=person, work=work, tokens=tokens[::-1], issued=issued, sign_in_link=link
    )


def _name(ctx: PageContext) -> str:
    return validated(NewUser, name=ctx.request.path_params["name"]).name


def _add(ctx: PageContext) -> Response:
    admin, form = as_admin(ctx.user), ctx.form
    new = validated(NewUser, name=form["name"], admin="admin" in form, **given(account=form["account"]))
    api.add_user(ctx.services, admin, new)
    return ctx.done(f"{new.name} is added. Give them a sign-in link or a token.", f"/people/{quote(new.name)}")


def _import(ctx: PageContext) -> Response:
    admin, table = as_admin(ctx.user), _table(ctx.form)
    new = validated(NewPeople, people=table.people, tokens="tokens" in ctx.form)
    added = api.add_people(ctx.services, admin, ctx.caller, new)
    lost = " Their first tokens cannot be shown again: make new ones on their pages." if added.tokens_as_csv else ""
    ctx.done_in_place(f"Added {added.summary} already.{lost}")
    return show_all(ctx, added, table.notes)


def _table(form: Form) -> PeopleTable:
    """Reads the people to import.

    The page's script sends a file as a data URL, and without it only the name arrives.
    """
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


def _changed(ctx: PageContext, *depends_on: str, **fields: Any) -> ChangedUser:
    """Changes the person, but only if the fields in `depends_on` are still as the form showed them."""
    admin, seen = as_admin(ctx.user), _terms(ctx.form.as_seen())
    expected = {name: seen[name] for name in depends_on if f"saw-{name}" in ctx.form}
    return api.change_user(ctx.services, admin, _name(ctx), validated(UserChange, **fields, expected=expected))


def _change(ctx: PageContext) -> Response:
    as_admin(ctx.user)
    touched = {name: _terms(ctx.form)[name] for name in ("account", "admin") if ctx.form.is_changed(name)}
    if not touched:
        return ctx.done("Nothing was changed.")
    _changed(ctx, *touched, **touched)
    return ctx.done("Saved.")


def _work(ctx: PageContext) -> Work:
    as_admin(ctx.user)
    with ctx.services.database.reading() as session:
        return work_of(session, _name(ctx), ctx.now)


def _confirm_disabling(ctx: PageContext) -> Confirmation | None:
    work = _work(ctx)
    if _name(ctx) == ctx.user.name:
        return None
    ticks = {"stop": f"Stop what runs too. {_STOPPING}"} if work.jobs or work.services else {}
    summary = f"Their tokens are revoked for good, and their jobs are held. Running: {work.summary}."
    return Confirmation(f"Disable {_name(ctx)}", summary, ticks=ticks)


def _disable(ctx: PageContext) -> Response:
    user = _changed(ctx, disabled=True, stop=(stop := "stop" in ctx.form))
    done = f"Revoked {count(user.revoked_tokens, 'token')}. Held: {count(user.work.held, 'job')}."
    return ctx.done(f"{user.name} is disabled. {done} {'Stopping' if stop else 'Running:'} {user.work.summary}.")


def _confirm_stopping(ctx: PageContext) -> Confirmation:
    return Confirmation(f"Stop what {_name(ctx)} runs", f"{_STOPPING} Running: {_work(ctx).summary}.")


def _stop(ctx: PageContext) -> Response:
    return ctx.done(f"Stopping {_changed(ctx, 'disabled', stop=True).work.summary}.")


def _enable(ctx: PageContext) -> Response:
    user = _changed(ctx, disabled=False, release="release" in ctx.form)
    return ctx.done(f"{user.name} is enabled. Released {count(user.released_jobs, 'job')}.")


def _release(ctx: PageContext) -> Response:
    return ctx.done(f"Released {count(_changed(ctx, 'disabled', release=True).released_jobs, 'job')}.")


def _issue(ctx: PageContext) -> Response:
    new = validated(NewToken, label=ctx.form["label"])
    issued = api.issue_token(ctx.services, ctx.caller, _name(ctx), new)
    ctx.done_in_place(f"Token {issued.id} was made already, and cannot be shown again. If you lack it, revoke it.")
    return show_one(ctx, issued=issued)


def _confirm_revoking(ctx: PageContext) -> Confirmation | None:
    tokens = api.list_tokens(ctx.services, ctx.user, _name(ctx)).items
    if not (token := next((each for each in tokens if each.id == ctx.form["subject"] and not each.revoked_at), None)):
        return None
    summary = "Programs and browsers that use it are shut out for good."
    if token.id == ctx.token.id:
        summary += " This signs you out: you need another token or a link to come back."
    return Confirmation(f"Revoke token {token.id}", summary, [token.label] if token.label else [])


def _revoke(ctx: PageContext) -> Response:
    token_id = validated(NewToken, label=ctx.form["subject"]).label
    api.revoke_token(ctx.services, ctx.user, _name(ctx), token_id)
    return ctx.done("The token is revoked, and its sessions have ended.")


def _link(ctx: PageContext) -> Response:
    link = api.issue_sign_in_link(ctx.services, ctx.caller, _name(ctx))
    ctx.done_in_place("The link was made already, and cannot be shown again. If you lack it, make another.")
    return show_one(ctx, link=link)


def _set_secret(ctx: PageContext) -> Response:
    name = validated(SecretName, name=ctx.form["name"]).name
    # One line loses the spaces that came with pasting it. A key of several lines needs its last line break.
    value = ctx.form.typed("value").replace("\r\n", "\n") if "\n" in ctx.form["value"] else ctx.form["value"]
    secrets.set_secret(ctx.services, ctx.user, name, validated(SecretValue, value=value))
    return ctx.done(f"{name} is stored.")


def _confirm_removing(ctx: PageContext) -> Confirmation:
    name = validated(SecretName, name=ctx.form["subject"]).name
    return Confirmation(f"Remove {name}", "Its value cannot be brought back, and jobs that name it no longer get it.")


def _remove_secret(ctx: PageContext) -> Response:
    secrets.remove_secret(ctx.services, ctx.user, name := validated(SecretName, name=ctx.form["subject"]).name)
    return ctx.done(f"{name} is removed.")


LIST_ACTIONS = {"add": _add, "import": _import}
PERSON_ACTIONS = {
    "change": _change,
    "issue": _issue,
    "revoke": with_confirmation(_confirm_revoking, _revoke),
    "link": _link,
    "disable": with_confirmation(_confirm_disabling, _disable),
    "stop": with_confirmation(_confirm_stopping, _stop),
    "enable": _enable,
    "release": _release,
    "set_secret": _set_secret,
    "remove_secret": with_confirmation(_confirm_removing, _remove_secret),
}
