"""A real OpenID Connect provider for tests: Debian's Glewlwyd, on a free loopback port."""

import contextlib
import shutil
import sqlite3
import subprocess
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from allot_protocol.base.sockets import free_port
from tests.harness import open_folder, unavailable, wait_for

# Slim images drop the copy in /usr/share/doc.
_SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
_PAGES = Path("/usr/share/glewlwyd")
PASSWORD = "password"  # The schema gives it to `admin`.
_CLAIMS = {"preferred_username": "username", "groups": "groups"}
_CONFIG = """
bind_address="127.0.0.1"
port={port}
external_url="http://127.0.0.1:{port}"
api_prefix="api"
login_url="login.html"
static_files_path="pages/"
static_files_mime_types=(
  {{extension=".html"; mime_type="text/html"}},
  {{extension=".css"; mime_type="text/css"}},
  {{extension=".json"; mime_type="application/json"}}
)
cookie_secure=0
log_mode="console"
log_level="INFO"
user_module_path="/usr/lib/glewlwyd/user"
client_module_path="/usr/lib/glewlwyd/client"
user_auth_scheme_module_path="/usr/lib/glewlwyd/scheme"
plugin_module_path="/usr/lib/glewlwyd/plugin"
database={{type="sqlite3"; path="glewlwyd.db"}}
"""


class IdentityProvider:
    def __init__(self, admin):
        self._admin, self.issuer = admin, f"{admin.base_url}oidc"
        users = _ok(admin.get("mod/user/database")).json()
        users["parameters"]["data-format"]["groups"] = {"multiple": True, "read": True, "write": True}
        users["parameters"]["pbkdf2-iterations"] = 1  # Signing in should be quick.
        _ok(admin.put("mod/user/database", json=users))
        _ok(admin.put("mod/user/database/reset"))
        _ok(admin.post("mod/plugin/", json={"module": "oidc", "name": "oidc", "parameters": _settings(self.issuer)}))

    def add_client(self, client_id, secret, redirect_uri):
        client = {
            "client_id": client_id,
            "client_secret": secret,
            "confidential": True,
            "redirect_uri": [redirect_uri],
            "authorization_type": ["code", "device_authorization"],
            "token_endpoint_auth_method": ["client_secret_basic"],
            "scope": ["openid"],
        }
        _ok(self._admin.post("client/", json=client))

    def set_user(self, name, groups):
        user = {"username": name, "password": PASSWORD, "scope": ["openid"], "groups": list(groups)}
        known = self._admin.get(f"user/{name}").is_success
        _ok(self._admin.put(f"user/{name}", json=user) if known else self._admin.post("user/", json=user))

    def authorize(self, name, url):
        """Where the provider sends this user's browser back to."""
        with self._browser(name) as browser:
            return _consent(browser, url)

    def approve_device(self, name, user_code):
        with self._browser(name) as browser:
            page = _consent(browser, httpx.URL(f"{self.issuer}/device", params={"code": user_code}))
        assert httpx.URL(page).params.get("prompt") == "deviceComplete", page

    @contextlib.contextmanager
    def _browser(self, name):
        with httpx.Client(base_url=self._admin.base_url, timeout=60, trust_env=False) as browser:
            _sign_in(browser, name)
            yield browser


@contextlib.contextmanager
def identity_provider():
    if not shutil.which("glewlwyd") or not _SCHEMA.exists():
        unavailable("needs glewlwyd")
    with open_folder() as folder:
        with contextlib.closing(sqlite3.connect(folder / "glewlwyd.db")) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA.read_text()}")
            # The administrator's session would otherwise end after ten minutes.
            database.executescript("UPDATE g_scope SET gs_password_max_age = 0")
        shutil.copytree(_PAGES / "webapp", folder / "pages", ignore=shutil.ignore_patterns("config.json", "fonts"))
        shutil.copy(_PAGES / "templates/config.json", folder / "pages")
        (folder / "glewlwyd.conf").write_text(_CONFIG.format(port=(port := free_port())))
        with (log := folder / "glewlwyd.log").open("w") as output:
            server = subprocess.Popen(["glewlwyd", "-c", "glewlwyd.conf"], cwd=folder, stdout=output, stderr=output)
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", timeout=60, trust_env=False) as admin:
                wait_for(lambda: server.poll() is not None or _answers(admin), "Glewlwyd")
                assert server.poll() is None, log.read_text()
                _sign_in(admin, "admin")
                yield IdentityProvider(admin)
        finally:
            server.kill()
            server.wait()


def _settings(issuer):
    key = rsa.generate_private_key(65537, 2048)
    return {
        "iss": issuer,
        "jwt-type": "rsa",
        "jwt-key-size": "256",
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        "cert": key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode(),
        "jwks-show": True,
        "access-token-duration": 3600,  # Left to its default, userinfo refuses every token.
        "allowed-scope": ["openid"],
        "auth-type-code-enabled": True,
        "pkce-allowed": True,
        "auth-type-device-enabled": True,
        "device-authorization-interval": 1,
        "claims": [{"name": name, "user-property": source, "mandatory": True} for name, source in _CLAIMS.items()],
    }


def _sign_in(browser, name):
    _ok(browser.post("auth/", json={"username": name, "password": PASSWORD}))


def _consent(browser, url):
    """Does what the script of the login page would, and returns the next address."""
    location = _location(browser.get(url))
    asked = httpx.URL(location).params
    if "client_id" not in asked:
        return location  # Refused before the login page.
    _ok(browser.put(f"auth/grant/{asked['client_id']}", json={"scope": asked["scope"]}))
    return _location(browser.get(f"{asked['callback_url']}&g_continue"))


def _location(response):
    assert response.has_redirect_location, f"{response.status_code} {response.text}"
    return response.headers["location"]


def _ok(response):
    assert response.is_success, f"{response.url}: {response.status_code} {response.text}"
    return response


def _answers(http):
    with contextlib.suppress(httpx.TransportError):
        return bool(http.get("auth/scheme/"))
    return False
