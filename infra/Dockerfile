FROM python:3.12-slim

WORKDIR /src
COPY requirements-dev.txt pyproject.toml mkdocs.yml README.md CHANGELOG.md CONTRIBUTING.md LICENSE ./
COPY docs docs
COPY examples examples
COPY infra infra
COPY libs libs
COPY services services
RUN pip install --no-cache-dir --constraint requirements-dev.txt '.[server]' \
    && useradd --system allot \
    && useradd --create-home jobs \
    && install -d -o allot -m 0700 /var/lib/allot \
    && install -d -m 0711 /var/lib/allot-jobs

WORKDIR /
USER allot
ENTRYPOINT ["allot"]
