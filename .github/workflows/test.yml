# Runs the checks that need no Docker, cluster or public data. `.ci/run --full` runs all of them.
name: Test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Allow native sandboxes
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: .ci/lint
      - run: cargo run --locked -- run --config configs/demo.yaml --min-reward 1
      - run: cargo test --locked
