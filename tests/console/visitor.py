"""Someone who uses the console without a browser, and so without its script."""

import contextlib
import html
import re

import httpx


class Visitor:
    def __init__(self, http):
        self.http = http

    def get(self, path, status=200):
        response = self.http.get(path)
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


def words_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@contextlib.contextmanager
def visiting(url, token=None):
    with httpx.Client(base_url=url, follow_redirects=True, timeout=60, trust_env=False, verify=False) as http:
        if token:
            assert http.post("/sign-in", data={"token": token}).url.path == "/"
        yield Visitor(http)
