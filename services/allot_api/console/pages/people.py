from urllib.parse import quote

from fastapi import Response

from allot_api.console.forms import given, validated
from allot_api.console.paging import Part
from allot_api.console.visit import Visit
from allot_api.context import as_admin
from allot_api.routes import people as api
from allot_api.routes import secrets
from allot_protocol.people import IssuedToken, NewToken, NewUser, SignInLink, UserChange
from allot_protocol.secrets import Named, SecretValue

_ROWS = 50


def show_all(visit: Visit) -> Response:
    everyone = api.list_users(visit.services, visit.user).items
    matching = [person for person in everyone if visit.query["q"].casefold() in person.name.casefold()]
    return visit.show("people.html", part=Part(matching, visit.query.page(), _ROWS))


def show_one(visit: Visit, issued: IssuedToken | None = None, link: SignInLink | None = None) -> Response:
    tokens = api.list_tokens(visit.services, visit.user, _name(visit)).items
    person = api.read_user(visit.services, visit.user, _name(visit))
    own = secrets.list_secrets(visit.services, visit.user).items if person.name == visit.user.name else None
    return visit.show("person.html", secrets=own, person=person, tokens=tokens[::-1], issued=issued, sign_in_link=link)


def _name(visit: Visit) -> str:
    return validated(NewUser, name=visit.request.path_params["name"]).name


def _add(visit: Visit) -> Response:
    admin, form = as_admin(visit.user), visit.form
    new = validated(NewUser, name=form["name"], admin="admin" in form, **given(account=form["account"]))
    api.add_user(visit.services, admin, new)
    return visit.done(f"{new.name} is added. Give them a sign-in link or a token.", f"/people/{quote(new.name)}")


def _change(visit: Visit) -> Response:
    admin, form = as_admin(visit.user), visit.form
    change = validated(UserChange, account=form["account"] or None, admin="admin" in form, disabled="disabled" in form)
    api.change_user(visit.services, admin, _name(visit), change)
    return visit.done("Saved.")


def _issue(visit: Visit) -> Response:
    new = validated(NewToken, label=visit.form["label"])
    return show_one(visit, issued=api.issue_token(visit.services, visit.caller, _name(visit), new))


def _revoke(visit: Visit) -> Response:
    token_id = validated(NewToken, label=visit.form["subject"]).label
    api.revoke_token(visit.services, visit.user, _name(visit), token_id)
    return visit.done("The token is revoked, and its sessions have ended.")


def _link(visit: Visit) -> Response:
    return show_one(visit, link=api.issue_sign_in_link(visit.services, visit.caller, _name(visit)))


def _set_secret(visit: Visit) -> Response:
    name = validated(Named, name=visit.form["name"]).name
    secrets.set_secret(visit.services, visit.user, name, validated(SecretValue, value=visit.form["value"]))
    return visit.done(f"{name} is stored.")


def _remove_secret(visit: Visit) -> Response:
    secrets.remove_secret(visit.services, visit.user, name := validated(Named, name=visit.form["subject"]).name)
    return visit.done(f"{name} is removed.")


ADDING = {"add": _add}
CHANGING = {"change": _change, "issue": _issue, "revoke": _revoke, "link": _link}
CHANGING |= {"set_secret": _set_secret, "remove_secret": _remove_secret}
