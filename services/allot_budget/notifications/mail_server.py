"""Sends mail through the server that ALLOT_SMTP_URL names."""

import contextlib
import os
import smtplib
import ssl
from email.message import EmailMessage
from typing import NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from allot_protocol.base import tls


class MailServer(NamedTuple):
    """Holds the address of an SMTP server, and the sender that mail comes from."""

    url: SplitResult
    sender: str

    def send(self, message: EmailMessage, seconds: float) -> None:
        """Sends one message, over TLS if the server offers it.

        A password goes only to a server that has proved its name. Without one, any TLS is better than none.
        """
        url = self.url
        is_verified = url.scheme == "smtps" or url.username
        context = tls.context_for("https://") if is_verified else _unverified()
        address = (url.hostname or "", url.port or 0)
        with contextlib.closing(
            smtplib.SMTP_SSL(*address, timeout=seconds, context=context)
            if url.scheme == "smtps"
            else smtplib.SMTP(*address, timeout=seconds)
        ) as smtp:
            smtp.ehlo_or_helo_if_needed()
            if url.scheme == "smtp" and (url.username or smtp.has_extn("starttls")):
                smtp.starttls(context=context)
            if url.username:
                smtp.login(unquote(url.username), unquote(url.password or ""))
            smtp.send_message(message)


def from_the_environment() -> MailServer | None:
    """Returns the site's mail server, or None. Raises `ValueError` with the remedy if its variables are wrong."""
    if not (written := os.environ.get("ALLOT_SMTP_URL")):
        return None
    try:
        is_valid = (url := urlsplit(written)).scheme in ("smtp", "smtps") and url.hostname and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError(
            "ALLOT_SMTP_URL is not like smtp://HOST:587. In a password, write # ? and / as %23 %3F and %2F."
        )
    if not (sender := os.environ.get("ALLOT_MAIL_FROM")):
        raise ValueError("ALLOT_SMTP_URL is set, and ALLOT_MAIL_FROM is not. Give the address that mail comes from.")
    return MailServer(url, sender)


def _unverified() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
