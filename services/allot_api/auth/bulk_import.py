"""Adds many users at once, with their budgets and their first tokens.

Only the budget service writes the tree, so this takes several transactions. All is checked before the first, and each
does only what is still missing, so a request that was cut short can be sent again.
"""

from collections.abc import Sequence

from sqlmodel import Session, select

from allot_api.auth.user_provisioning import subject_of
from allot_api.context import Context
from allot_protocol.base.problems import Problem, ProblemError
from allot_protocol.models.budget_edits import AddMember, Edit
from allot_protocol.models.people import AddedPeople, AddedPerson, NewPeople, NewPerson
from allot_protocol.settings.site import SiteSettings
from allot_store import journal
from allot_store.budget_edits import MANAGER, Budgets, current_version
from allot_store.repositories import add_token, load_settings, lock_site
from allot_store.tables import TokenRow, UserRow

_CHANGES_IN_AN_EDIT = 1000


def add_people(services: Context, admin: UserRow, new: NewPeople, *, dry_run: bool) -> AddedPeople:
    with services.database.reading() if dry_run else services.database.writing() as session:
        rows = _new_rows(session, load_settings(session) if dry_run else lock_site(session), new.people)
        roles = _missing_roles(services.site_cache.budgets(session), new.people)
        for row in rows if not dry_run else ():
            session.add(row)
            journal.audit(session, admin.name, "user.add", f"users/{row.name}", admin=row.admin, account=row.account)
    tokens: dict[str, str] = {}
    if not dry_run:
        _give_roles(services, admin, roles)
        tokens = _first_tokens(services, admin, new.people) if new.tokens else {}
    added = {row.name for row in rows}
    people = [
        AddedPerson(name=each.name, is_new=each.name in added, token=tokens.get(each.name)) for each in new.people
    ]
    return AddedPeople(people=people, roles=len(roles))


def free_subject(session: Session, settings: SiteSettings, sub: str, name: str) -> str:
    """Returns a sign-in subject as it is stored. Refuses one that belongs to another user than `name`."""
    if settings.sign_in is None:
        raise ProblemError(409, "This site has no sign-in provider.", "Set `sign_in` in site.yaml first.", "subject")
    subject = subject_of(settings.sign_in, sub)
    if other := session.exec(select(UserRow.name).where(UserRow.subject == subject, UserRow.name != name)).first():
        raise ProblemError(409, f"That subject is {other}.", f"First: allot users set {other} --subject ''", "subject")
    return subject


def _new_rows(session: Session, settings: SiteSettings, people: Sequence[NewPerson]) -> list[UserRow]:
    known, rows = {row.name.casefold(): row for row in session.exec(select(UserRow))}, []
    for index, person in enumerate(people):
        try:
            subject = free_subject(session, settings, person.subject, person.name) if person.subject else None
        except ProblemError as refusal:
            raise _about(person, index, refusal) from None
        row = UserRow(name=person.name, admin=person.admin, account=person.account, subject=subject)
        if (old := known.get(person.name.casefold())) is None:
            rows.append(row)
        elif difference := _difference(old, row):
            remedy = f"Leave them out, or change them first with `allot users set {old.name}`."
            raise _about(person, index, ProblemError(409, f"There is already a user {old.name}, {difference}.", remedy))
    return rows


def _difference(old: UserRow, new: UserRow) -> str | None:
    """Returns how an existing user differs from the one to add, since adding must change nobody.

    An empty field asks for nothing.
    """
    differences = {
        "with other capitals": old.name != new.name,
        "who is disabled": old.disabled,
        "who is no admin": new.admin and not old.admin,
        f"whose account is {old.account or 'not set'}": new.account not in (None, old.account),
        "who does not have that subject": new.subject not in (None, old.subject),
    }
    return next((words for words, holds in differences.items() if holds), None)


def _missing_roles(budgets: Budgets, people: Sequence[NewPerson]) -> list[AddMember]:
    changes = []
    for index, person in enumerate(people):
        try:
            wanted = {budgets.find(path, "member_of"): "member" for path in person.member_of}
            wanted |= {budgets.find(path, "manages"): "manager" for path in person.manages}
        except ProblemError as refusal:
            raise _about(person, index, refusal) from None
        changes += [
            AddMember.model_validate(
                {"op": "add_member", "path": budgets.tree.path(key), "user": person.name, "role": role}
            )
            for key, role in wanted.items()
            if budgets.roles.get(key, {}).get(person.name) not in (role, MANAGER)
        ]
    return changes


def _give_roles(services: Context, admin: UserRow, roles: list[AddMember]) -> None:
    for start in range(0, len(roles), _CHANGES_IN_AN_EDIT):
        with services.database.reading() as session:
            version = current_version(session)
        edit = Edit(version=version, changes=[*roles[start : start + _CHANGES_IN_AN_EDIT]], note="people from a list")
        try:
            answer = services.budgets.ask(admin, "POST", "/budgets/edits", edit, dry_run=False)
            trouble = Problem.model_validate_json(bytes(answer.body)) if answer.status_code >= 400 else None
        except ProblemError as outage:
            trouble = outage.problem
        if trouble:
            cause = f"The people are added, but not yet to all their budgets. {trouble.detail}"
            raise ProblemError(trouble.status, cause, "The same list then does the rest.")


def _first_tokens(services: Context, admin: UserRow, people: Sequence[NewPerson]) -> dict[str, str]:
    """Issues a token for each of these users who has never had one."""
    with services.database.writing() as session:
        lock_site(session)
        has_one = select(TokenRow.id).where(TokenRow.owner == UserRow.name).exists()
        lacking = set(session.exec(select(UserRow.name).where(~has_one).filter_by(disabled=False)))
        secrets = {person.name: services.new_token() for person in people if person.name in lacking}
        for name, secret in secrets.items():
            token = add_token(session, name, "first token", secret)
            journal.audit(session, admin.name, "token.issue", f"users/{name}", token=token.id, label=token.label)
    return secrets


def _about(person: NewPerson, index: int, refusal: ProblemError) -> ProblemError:
    status, remedy, field = refusal.problem.status, refusal.problem.remedy or "", refusal.problem.field or "name"
    return ProblemError(
        status, f"Nobody was added, because of {person.name}. {refusal.cause}", remedy, f"people[{index}].{field}"
    )
