"""Parses the names of container images, and names the secrets that hold users' credentials for registries."""

import re

_DOCKER_HUB = "docker.io"


def is_a_file(image: str) -> bool:
    """Returns whether the image is the full path of an Apptainer file, and not a name in a registry."""
    return image.startswith("/") and image.endswith(".sif")


def not_pulled(image: str, *, is_shared: bool) -> str:
    """Returns the sentence that tells a job's owner that its image could not be pulled."""
    remedy = f", and if it is private, `allot secrets set {secret_for(image)}` takes your USER:PASSWORD"
    return f"the image {image} could not be pulled; its log says why{'' if is_shared else remedy}"


def in_full(image: str) -> str:
    """Returns the image's name with its registry, which is Docker Hub unless the first part looks like a host."""
    first, slash, _ = image.partition("/")
    if slash and (first == "localhost" or "." in first or ":" in first):
        return image
    return f"{_DOCKER_HUB}/{image}" if slash else f"{_DOCKER_HUB}/library/{image}"


def registry_of(image: str) -> str:
    return in_full(image).partition("/")[0]


def repository_of(image: str) -> str:
    """Returns the image's full name without its tag and digest."""
    return re.sub(r":[^/]*$", "", in_full(image).partition("@")[0])


def secret_for(image: str) -> str:
    """Returns the name of the secret for an image's registry, such as `REGISTRY_GHCR_IO` for ghcr.io.

    A hyphen becomes two underscores, so that two hosts share no secret.
    """
    return "REGISTRY_" + re.sub(r"\W", "_", registry_of(image).replace("-", "__")).upper()
