import re
import subprocess

import pytest

from tests.console.visitor import visiting, words_of
from tests.harness import ALLOT, allot, clean_environment, running_site, unique
from tests.identity_provider import identity_provider

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site():
    with identity_provider() as provider:
        groups = {"nlp": ["language"], "everyone": ["sandbox"]}
        settings = {
            "budgets": [{"name": "language"}, {"name": "sandbox"}, {"name": "vision"}],
            "sign_in": {"issuer": provider.issuer, "client_id": "allot", "groups": groups},
        }
        with running_site(settings, virtual=None, env={"ALLOT_OIDC_SECRET": "client-secret"}) as site:
            provider.add_client("allot", "client-secret", f"{site.url}/sign-in/callback")
            site.provider = provider
            yield site


def way_back(site, browser, name, groups):
    site.provider.set_user(name, groups)
    (link,) = re.findall(r'href="(/sign-in/provider[^"]*)"', browser.http.get("/usage").text)
    return site.provider.authorize(name, browser.http.get(link, follow_redirects=False).headers["location"])


def sign_in(site, name, groups):
    with visiting(site.url, None) as browser:
        return browser.http.get(way_back(site, browser, name, groups))


def test_groups_make_and_end_memberships_at_each_sign_in_and_leave_the_rest(site):
    page = sign_in(site, name := unique("person"), ["nlp", "everyone", "choir"])
    assert (page.url.path, name in page.text) == ("/usage", True)
    assert site.admin.get(f"/users/{name}")["member_of"] == ["language", "sandbox"]
    site.admin.edit({"op": "add_member", "path": "vision", "user": name})
    assert sign_in(site, name, []).is_success
    user = site.admin.get(f"/users/{name}")
    assert (user["member_of"], user["account"]) == (["vision"], None)


def test_a_stranger_and_someone_disabled_stay_out(site):
    name = unique("person")
    assert "none of the groups" in sign_in(site, name, ["choir"]).text
    with visiting(site.url, None) as browser:
        assert browser.http.get(way_back(site, browser, name, ["nlp"])).url.path == "/usage"
        site.admin.output("users", "set", name, "--disable")
        assert browser.http.get("/usage").url.path == "/sign-in"
    assert "is disabled" in sign_in(site, name, ["nlp"]).text


def test_a_name_alone_takes_over_no_existing_user(site):
    name = site.new_user().name
    (command,) = re.findall(r"allot (users set \S+ --subject \w+)", words_of(sign_in(site, name, ["nlp"]).text))
    site.admin.output(*command.split())
    assert sign_in(site, name, ["nlp"]).url.path == "/usage"


def test_the_way_back_works_once_and_only_in_the_browser_that_set_out(site):
    with visiting(site.url, None) as browser, visiting(site.url, None) as other:
        url, cookies = way_back(site, browser, unique("person"), ["nlp"]), dict(browser.http.cookies)
        other.http.get("/sign-in/provider", follow_redirects=False)
        assert "not begun in this browser" in other.http.get(url).text
        assert browser.http.get(url).is_success
        other.http.cookies = cookies
        assert "The provider refused" in other.http.get(url).text


def test_allot_login_signs_in_by_device_flow(site, tmp_path):
    site.provider.set_user(name := unique("person"), ["nlp"])
    env, pipes = clean_environment(tmp_path), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*ALLOT, "login", site.url], env=env, stdin=subprocess.DEVNULL, text=True, **pipes) as login:
        assert login.stderr.readline().startswith(f"Open {site.provider.issuer}")
        site.provider.approve_device(name, login.stderr.readline().split()[-1])
        assert f"as {name}." in login.communicate(timeout=60)[0]
    assert "language" in allot("whoami", env=env).stdout
    (token,) = site.admin.get(f"/users/{name}/tokens")["items"]
    assert token["expires_at"]


def test_a_provider_that_is_set_up_wrongly_is_named(site):
    settings = site.admin.get("/site")
    site.admin.call("PUT", "/site", settings | {"sign_in": settings["sign_in"] | {"client_id": "unknown"}})
    try:
        assert "should check `sign_in` in site.yaml" in site.person("none").refused("POST", "/sign-in/device")["detail"]
    finally:
        site.admin.call("PUT", "/site", settings)
