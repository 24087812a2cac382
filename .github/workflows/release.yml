# A tag such as v0.1.0 makes a draft release with every package.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    # The binaries need a glibc no older than the one that they were built on.
    runs-on: ubuntu-24.04
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 26
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: apt-get update && apt-get install -y python3-venv
      - run: packaging/release
      - name: Check that the tag names this version
        run: test "$(target/release/dsh --version)" = "dsh ${GITHUB_REF_NAME#v}"
      - run: packaging/verify
      - run: dpkg --install target/dist/*.deb && DSH_BIN=/usr/bin/dsh packaging/quickstart
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist

  image:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build -f packaging/Dockerfile -t dshd .
      - run: docker run --rm -v "$PWD/packaging:/packaging:ro" -e DSH_BIN=dsh --entrypoint /packaging/quickstart dshd

  publish:
    needs: [build, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
