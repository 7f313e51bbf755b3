"""Someone who uses the console without a browser, and so without its script."""

import contextlib
import html
import re

import httpx

from tests.harness import wait_for

_LOADING = 'class="empty loading"'


class Visitor:
    def __init__(self, http):
        self.http = http

    def get(self, path, status=200):
        """Reloads the page for as long as it says that a part of it is still being worked out."""
        response = wait_for(lambda: _LOADING not in (page := self.http.get(path)).text and page, f"all of {path}")
        assert response.status_code == status, response.text
        return response.text

    def reads(self, path, status=200):
        return words_of(self.get(path, status))

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/sign-out"))[1]

    def send(self, path, action, subject="", **fields):
        return self.http.post(path, data={"csrf": self.csrf, "action": action, "subject": subject, **fields})

    def does(self, path, action, subject="", **fields):
        response = self.send(path, action, subject, **fields)
        assert response.status_code == 200, words_of(response.text)
        return words_of(response.text)

    def agrees(self, shown, **fields):
        """Presses the button under the effect that a response shows."""
        effect = re.search(r'<section[^>]* id="effect".*?</section>', shown.text, re.DOTALL)
        assert effect, words_of(shown.text)
        return self.http.post(shown.url, data=hidden_in(effect[0]) | fields)

    def confirms(self, path, action, subject="", **fields):
        """Does something that shows its effect first."""
        response = self.agrees(self.send(path, action, subject, **fields), **fields)
        assert (response.status_code, 'id="effect"' in response.text) == (200, False), words_of(response.text)
        return words_of(response.text)


def hidden_in(markup):
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(.*?)" value="([^"]*)"', markup)}


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@contextlib.contextmanager
def visiting(url, token=None):
    with httpx.Client(base_url=url, follow_redirects=True, timeout=60, trust_env=False, verify=False) as http:
        if token:
            assert http.post("/sign-in", data={"token": token}).url.path == "/"
        yield Visitor(http)
