"""Signing in with Okta, Entra and Google, and Unix accounts from a claim."""

import contextlib
import uuid

import httpx
import pytest

from allot_api.auth.claims import check_domain
from allot_protocol.base.problems import ProblemError
from allot_protocol.models.sign_in import SignInSettings
from tests.console.visitor import visiting, words_of
from tests.harness import open_folder, running_site, unique
from tests.hosted_providers import SECRETS, Entra, Google, Okta, hosted

# It stands in for the lab's directory, in which an account's name is not case-sensitive.
DIRECTORY = """
import pwd

def look_up(name, local=pwd.getpwnam):
    number = {"ada01": 5001, "bob01": 5002, "jobs": 5003, "backupd": 998}.get(name.lower())
    return pwd.struct_passwd([name.lower(), "x", number, number, "", "/", ""]) if number else local(name)

pwd.getpwnam = look_up
"""
NLP = str(uuid.UUID(int=1))


@pytest.fixture(scope="module")
def site():
    with open_folder() as folder:
        (folder / "sitecustomize.py").write_text(DIRECTORY)
        secrets = {"ALLOT_OIDC_SECRET": SECRETS["web"], "ALLOT_OIDC_DEVICE_SECRET": SECRETS["device"]}
        settings = {"budgets": [{"name": "language"}], "shared_account": "jobs"}
        with running_site(settings, virtual=None, env=secrets | {"PYTHONPATH": str(folder)}) as site:
            yield site


@pytest.fixture
def use(site):
    def use(kind, **settings):
        provider = stack.enter_context(hosted(kind))
        sign_in = {"issuer": provider.issuer, "client_id": "web", "device_client_id": "device"} | settings
        site.admin.call("PUT", "/site", site.admin.get("/site") | {"sign_in": sign_in})
        return provider

    with contextlib.ExitStack() as stack:
        yield use


def in_a_browser(site, provider, **claims):
    """The words of the page at which it ends."""
    provider.claims = claims
    with visiting(site.url, None) as browser:
        return words_of(browser.http.get("/sign-in/provider?next=/usage").text)


def by_device(site, provider, **claims):
    provider.claims = claims
    with httpx.Client(base_url=f"{site.url}/v1/sign-in/", trust_env=False) as http:
        code = http.post("device").raise_for_status().json()
        assert code["verification_uri"] == provider.issuer
        token = http.post("device/token", json={"device_code": code["device_code"]}).raise_for_status().json()["token"]
    return site.person(token["token"]).get("/me")


@pytest.mark.slow
def test_okta_takes_both_flows(site, use):
    okta, name = use(Okta, groups={"nlp": ["language"]}), f"{unique('ada')}@lab.example"
    assert name in in_a_browser(site, okta, sub=name, preferred_username=name, groups=["nlp"])
    assert by_device(site, okta, sub=name, groups=["nlp"])["member_of"] == ["language"]


@pytest.mark.slow
def test_google_admits_only_verified_accounts_of_the_lab(site, use):
    google = use(Google, hosted_domains=["Lab.example"], admit_anyone=True, name_claim="email")
    person = {"sub": (email := f"{unique('ada')}@lab.example"), "email": email, "email_verified": True}
    for claims in ({}, {"hd": "other.example"}, {"hd": "lab.example", "email_verified": False}):
        assert "no verified account of lab.example" in in_a_browser(site, google, **person | claims)
    assert by_device(site, google, **person, hd="lab.example")["name"] == email
    assert "no verified account" in in_a_browser(site, google, **person), "also for someone who is known"


def test_google_admits_nobody_new_until_a_domain_is_named():
    settings = SignInSettings(issuer="https://accounts.google.com", client_id="web", admit_anyone=True)
    check_domain({}, settings, is_new=False)
    with pytest.raises(ProblemError, match="hosted_domains"):
        check_domain({"hd": "lab.example", "email_verified": True}, settings, is_new=True)


@pytest.mark.slow
def test_someone_in_many_groups_at_entra_keeps_their_budgets(site, use):
    entra, name = use(Entra, groups={NLP: ["language"]}), unique("ada")
    many = {"sub": name, "preferred_username": name, "_claim_names": {"groups": "src1"}}
    assert "too many groups" in in_a_browser(site, entra, **many)
    for listed, budgets in (([NLP], ["language"]), (None, ["language"]), ([str(uuid.UUID(int=2))], [])):
        entra.graph_groups = listed
        assert by_device(site, entra, **many)["member_of"] == budgets

    entra = use(Entra, groups={"nlp": ["language"]})
    entra.graph_groups, many["preferred_username"] = [NLP], unique("bob")
    assert by_device(site, entra, **many, groups=["nlp"])["member_of"] == ["language"]
    assert by_device(site, entra, **many)["member_of"] == ["language"], "Graph's ids say nothing of names"


@pytest.mark.slow
def test_a_guest_at_entra_is_named_by_their_own_address(site, use):
    guest = {"sub": "guest", "preferred_username": "ada_l_uni.example#EXT#@lab.onmicrosoft.com"}
    assert by_device(site, use(Entra, admit_anyone=True), **guest)["name"] == "ada_l@uni.example"


@pytest.mark.slow
def test_an_account_is_bound_once_and_is_neither_the_systems_nor_anothers(site, use):
    def account_of(name, claimed):
        return by_device(site, okta, sub=name, preferred_username=name, unix=claimed)["account"]

    okta, ada, bob = use(Okta, admit_anyone=True, account_claim="unix"), unique("ada"), unique("bob")
    assert [account_of(ada, claimed) for claimed in ("Ada01", "bob01")] == ["ada01", "ada01"]
    for claimed in ("root", "nobody", "backupd", "jobs", "ADA01", "unknown", None, ["bob01"]):
        assert account_of(bob, claimed) is None
    site.admin.call("PATCH", f"/users/{ada}", {"account": None})
    assert (account_of(ada, "ada01"), account_of(bob, "bob01")) == (None, "bob01")
