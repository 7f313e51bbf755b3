"""Holds the allowlists of site.yaml for what jobs may reach: images, folders of the hosts, and places to notify."""

import fnmatch
import re
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field

from allot_protocol.base.fields import Input, Label
from allot_protocol.base.images import is_a_file
from allot_protocol.base.problems import ProblemError

SLACK = "slack:"
_ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9._+'-]{0,63}@[A-Za-z0-9][A-Za-z0-9.-]{0,200}"
# An engine reads these as places on the host, with its own rights.
_TRANSPORTS = r"(atomic|containers-storage|dir|docker|docker-archive|docker-daemon|oci|oci-archive|ostree|sif|tarball):"


class Mount(NamedTuple):
    """A folder of the host that a container sees, written as /folder[:/inside][:ro]."""

    source: str
    target: str
    is_read_only: bool

    @classmethod
    def parse(cls, written: str) -> "Mount":
        paths = written.split(":")
        mode = paths.pop() if paths[-1] in ("ro", "rw") else "rw"
        if not 1 <= len(paths) <= 2 or not all(re.fullmatch(r'/[^,"]*', path) for path in paths):
            raise ValueError(f"{written[:80]!r} is not a mount: write /folder or /folder:/inside, and :ro to only read")
        if any(".." in path.split("/") for path in paths):
            raise ValueError(f"{written[:80]!r} holds .., which could lead anywhere: write the path out")
        return cls(str(PurePosixPath(paths[0])), str(PurePosixPath(paths[-1])), mode == "ro")

    def __str__(self) -> str:
        return f"{self.source}:{self.target}{':ro' if self.is_read_only else ''}"


def _a_mount(written: str) -> str:
    Mount.parse(written)
    return written


def _an_image(name: str) -> str:
    if is_a_file(name) and ".." not in name.split("/"):
        return name
    if name.endswith(".sif"):
        raise ValueError(f"{name[:80]!r} is not the full path of a file: write it like /data/images/name.sif")
    if not re.fullmatch(r"[a-z0-9][A-Za-z0-9._/:@-]*", name) or re.match(_TRANSPORTS, name):
        raise ValueError(f"{name[:80]!r} is not an image in a registry: write it like registry.example/team/name:tag")
    return name


def _a_url(url: str) -> str:
    parts = urlsplit(url)
    is_plain = re.fullmatch(r"[!-\[\]-~]+", url) and "@" not in parts.netloc and parts.port != 0
    if not (is_plain and parts.scheme in ("http", "https") and parts.hostname):
        raise ValueError("it is not a plain web address: write it like https://hooks.example/path, with no password")
    if re.search(r"(^|[/\\])\.\.", unquote(unquote(parts.path))):
        raise ValueError("its path holds .., which could lead anywhere: write the path out")
    return url


def is_mail_address(text: str) -> bool:
    return re.fullmatch(_ADDRESS, text) is not None


def _a_destination(destination: str) -> str:
    if "://" in destination:
        _a_url(destination.removeprefix(SLACK))
    elif not is_mail_address(destination):
        raise ValueError(
            "it is neither a mail address nor a webhook: write name@example.org or https://hooks.example/x"
        )
    return destination


WrittenMount = Annotated[Label, AfterValidator(_a_mount)]
Image = Annotated[Label, AfterValidator(_an_image)]
Destination = Annotated[Label, AfterValidator(_a_destination)]


class Containers(Input):
    """The images that jobs may run and the folders that they may mount."""

    images: list[Label] = Field(["*"], max_length=1000)
    """Patterns of the images that are allowed, as in registry.example/*."""
    shared_images: list[Label] = Field(["localhost/*"], max_length=1000)
    """Patterns of the images that anyone may run, as they are on a node or as its agent's credentials pull them."""
    mounts: list[WrittenMount] = Field([], max_length=1000)
    """The folders that a job may mount, each only as a whole, since a path below one could be a link to anywhere."""

    def is_shared(self, image: str) -> bool:
        return any(fnmatch.fnmatchcase(image, pattern) for pattern in self.shared_images)

    def settle(self, image: str, written: list[str], workdir: str | None) -> list[str]:
        """Returns the job's mounts in full, with the one that holds its workdir. Refuses what is not allowed."""
        if not any(fnmatch.fnmatchcase(image, pattern) for pattern in self.images):
            remedy = f"Use one that matches {', '.join(self.images[:8])}." if self.images else "Ask an admin."
            raise ProblemError(403, f"This site does not allow the image {image}.", remedy, "image")
        allowed = {mount.source: mount for mount in map(Mount.parse, self.mounts)}
        choices = f"Choose among {', '.join(list(allowed)[:8])}, or ask" if allowed else "Ask"
        remedy = f"{choices} an admin to add it to containers.mounts."
        mounts = [Mount.parse(each) for each in written]
        if workdir and not any(PurePosixPath(workdir).is_relative_to(mount.target) for mount in mounts):
            if not (around := [source for source in allowed if PurePosixPath(workdir).is_relative_to(source)]):
                raise ProblemError(403, f"{workdir} is in no folder that a container may mount.", remedy, "workdir")
            mounts.append(Mount(max(around), max(around), False))
        if refused := [mount.source for mount in mounts if mount.source not in allowed]:
            raise ProblemError(403, f"A container may not mount {refused[0]}.", remedy, "mounts")
        return [
            str(each._replace(is_read_only=each.is_read_only or allowed[each.source].is_read_only)) for each in mounts
        ]


class Destinations(Input):
    """The places to which jobs may send notifications."""

    webhooks: list[Annotated[Label, AfterValidator(_a_url)]] = Field([], max_length=1000)
    """The allowed webhooks. A job's must be one of these, or lie below one."""
    mail_domains: list[Label] = Field([], max_length=1000)
    """The domains to which mail may be sent."""

    def check(self, destination: str) -> None:
        if "://" in destination:
            url, allowed, setting = destination.removeprefix(SLACK), self.webhooks, "webhooks"
            is_allowed, named = (
                any(_lies_below(url, base) for base in allowed),
                f"that address of {urlsplit(url).netloc}",
            )
        else:
            named, allowed, setting = destination.rpartition("@")[2].lower(), self.mail_domains, "mail_domains"
            is_allowed = named in (domain.lower() for domain in allowed)
        if not is_allowed:
            choices = f"It allows {', '.join(allowed[:8])}. " if allowed else ""
            remedy = f"{choices}An admin can add to notifications.{setting}."
            raise ProblemError(403, f"This site sends no notifications to {named}.", remedy, "notify")


def _lies_below(url: str, base: str) -> bool:
    ours, theirs = urlsplit(url), urlsplit(base)
    is_same_server = (ours.scheme, ours.netloc.lower()) == (theirs.scheme, theirs.netloc.lower())
    return is_same_server and f"{ours.path}/".startswith(f"{theirs.path.rstrip('/')}/")
