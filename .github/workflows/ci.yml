name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-latest
    # .ci/run installs Debian's packages. Ubuntu's Chromium is a snap.
    container: golang:1.26-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The checkout belongs to the runner's user, and the container runs as root.
      - run: git config --global --add safe.directory '*'
      - run: .ci/run
