name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # Advisories appear without any change here.
    - cron: "17 5 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # Ubuntu's Chromium is a Snap, which no sandbox can run.
    container:
      image: debian:bookworm
      options: --privileged --init
      # The tests keep their state there, and copy-on-write layers cannot lie on a container's own.
      volumes: [/tmp]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Allow user namespaces to the tests' copies of the executable
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: scripts/test

  audit:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo install --locked cargo-deny@0.19.0
      - run: scripts/audit
