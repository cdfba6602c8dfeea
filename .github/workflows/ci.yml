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
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - name: Install Rust
        run: |
          rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt
          rustup default 1.95.0
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            target
          key: cargo-${{ runner.os }}-${{ hashFiles('Cargo.lock') }}
      - name: Fetch the real API descriptions
        if: vars.CORPUS_REPOSITORY != ''
        uses: actions/checkout@v4
        with:
          repository: ${{ vars.CORPUS_REPOSITORY }}
          path: .tools/corpus
          persist-credentials: false
      - run: .ci/run
        env:
          STALLAGE_SHARED: ${{ vars.CORPUS_REPOSITORY != '' && format('{0}/.tools/corpus', github.workspace) || '' }}
