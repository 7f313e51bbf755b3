name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Run every check, as root, so that jobs can switch accounts
        run: |
          sudo chown -R root .
          sudo env PATH="$PATH" LD_LIBRARY_PATH="$LD_LIBRARY_PATH" .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - name: Build the image
        run: docker build --file infra/Dockerfile --tag allot:local .
      - name: Run a job on docker-compose.yml
        run: |
          infra/make-env > .env
          docker compose up --wait
          token=$(sed -n 's/^ALLOT_ADMIN_TOKEN=//p' .env)
          docker compose exec -T -e ALLOT_URL=http://api:8700 -e ALLOT_TOKEN="$token" api allot run --scratch -- id
