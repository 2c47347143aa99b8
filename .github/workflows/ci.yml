name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  make:
    name: ${{ matrix.targets }} on ${{ matrix.python }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.10", targets: test-oldest }
          - { python: "3.10", targets: test }
          - { python: "3.13", targets: test }
          - { python: "3.11", targets: lint demo test-install }
          - { python: "3.11", targets: test-interop }
          - { python: "3.11", targets: test-s3 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - if: matrix.targets == 'test-s3'
        uses: mamba-org/setup-micromamba@v2
      - run: make ${{ matrix.targets }}
