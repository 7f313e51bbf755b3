import re

import pytest

from allot_api.auth import browser_sessions
from allot_api.console.site_map import PAGES
from allot_protocol.settings.site import SiteFile
from allot_store.repositories.identity import add_token
from allot_store.seed import seed
from tests.console.visitor import words_of
from tests.harness import FOREVER


@pytest.mark.parametrize("path", PAGES)
def test_a_page_needs_a_session_and_its_forms_need_its_token(live, visit, path):
    url, stranger, admin = (
        re.sub(r"{name}", "main-1" if "nodes" in path else "admin", re.sub(r"{id.*?}", "1", path)),
        visit(),
        visit(live.admin),
    )
    stranger.http.headers["Authorization"] = f"Bearer {live.admin.token}"
    audited = live.admin.get("/audit", limit=1)
    for method in PAGES[path].methods:
        assert stranger.http.request(method, url).url.path == "/sign-in"
    for action in PAGES[path].actions:
        without_token = admin.http.post(url, data={"action": action, "csrf": "guessed"})
        assert "nothing was done" in words_of(without_token.text)
        for elsewhere in ({"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}):
            assert (
                admin.http.post(url, data={"action": action, "csrf": admin.csrf}, headers=elsewhere).status_code == 403
            )
    assert live.admin.get("/audit", limit=1) == audited


def test_a_link_works_once_and_its_session_ends_with_its_token(member, visit):
    link = member.output("console").strip().partition("#")[2]
    first, second = visit(), visit()
    response = first.http.post("/sign-in?next=//elsewhere.invalid", data={"link": link})
    assert response.url == first.http.base_url.join("/")
    assert re.search(r"HttpOnly.*SameSite=lax", response.history[0].headers["set-cookie"])
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    assert "has been used" in second.http.post("/sign-in", data={"link": link}).text
    assert first.http.get("/v1/me").status_code == 401

    (token,) = member.get(f"/users/{member.name}/tokens")["items"]
    assert "Sign in" in first.confirms(f"/people/{member.name}", "revoke", token["id"])
    assert first.http.get("/jobs?owner=x").url.params["next"] == "/jobs?owner=x"


def test_signing_out_ends_the_session_itself(member, visit):
    leaving, copy = visit(member), visit()
    copy.http.cookies = dict(leaving.http.cookies)
    assert copy.http.get("/").url.path == "/"
    leaving.does("/sign-out", "sign_out")
    assert copy.http.get("/").url.path == "/sign-in"


def test_links_and_sessions_expire_and_do_not_stand_for_each_other(database):
    with database.writing() as session:
        seed(session, SiteFile(), None)
        token = add_token(session, "admin", "", "secret")
        session.flush()
        for is_link, lasts in ((True, browser_sessions.LINK_LASTS), (False, browser_sessions.SESSION_LASTS)):
            secret = browser_sessions.begin(session, token, 0, is_link=is_link)
            assert browser_sessions.find(session, secret, lasts - 1, is_link=is_link).user.name == "admin"
            assert browser_sessions.find(session, secret, lasts, is_link=is_link) is None
            assert browser_sessions.find(session, secret, 0, is_link=not is_link) is None


def test_the_console_gives_nobody_more_than_the_api_does(live, team, visit):
    job = team.a.submit(["sh", "-c", "echo private-output; sleep 3600"], env={"PRIVATE_NAME": "x"})
    team.a.printed(job, "private")
    version = live.admin.edit({"op": "set_cap", "path": f"{team.path}/a", "cap": 9})["version"]
    other = visit(team.b)
    for page in (f"/jobs/{job}", f"/jobs/{job}?q=output", "/jobs", "/jobs.csv"):
        assert "private" not in other.get(page).lower()
    for page in (f"/jobs/{job}/log.txt", f"/jobs/{job}/script.sh", f"/jobs/new?like={job}", f"/people/{team.a.name}"):
        assert "private" not in other.get(page, 403).lower()

    audited = live.admin.get("/audit", limit=1)
    for path, action, subject, fields in (
        (f"/jobs/{job}", "cancel", "", {"force": "on"}),
        (f"/jobs/{job}", "hold", "", {}),
        ("/jobs/new", "submit", "", {"command": " ".join(FOREVER), "budget": f"{team.path}/a"}),
        ("/budgets", "share", team.ids["b"], {"share": "9"}),
        ("/budgets", "add_person", team.id, {"user": team.b.name, "role": "manager"}),
        ("/history", "revert", version, {}),
        ("/nodes", "drain", "main-1", {}),
        ("/nodes", "resume", "main-1", {}),
        ("/people", "add", "", {"name": "intruder"}),
        (f"/people/{team.b.name}", "change", "", {"admin": "on"}),
        ("/people/admin", "issue", "", {}),
        ("/people/admin", "link", "", {}),
    ):
        assert other.send(path, action, subject, **fields).status_code == 403, (path, action)
    assert live.admin.get("/audit", limit=1) == audited
