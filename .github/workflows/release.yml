# Builds a binary and a wheel for each platform, embedding the guests for both Linux architectures,
# and drafts a release.
name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  guests:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Install the tools for AArch64
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - name: Compile the guests
        env:
          UNIRUN_GUESTS: aarch64-unknown-linux-gnu
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER: aarch64-linux-gnu-gcc
        run: |
          cargo check --locked
          mkdir dist
          for name in guest-amd64 guest-arm64; do
            cp "$(find target -type f -name "$name")" dist
          done
      - uses: actions/upload-artifact@v6
        with:
          name: guests
          path: dist

  binaries:
    needs: guests
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, name: linux-amd64}
          - {runner: ubuntu-24.04-arm, name: linux-arm64}
          - {runner: macos-15, name: macos-arm64}
          - {runner: macos-15-intel, name: macos-amd64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: guests
          path: guests
      # The Linux build runs in a container with glibc 2.28, so that it starts on old distributions.
      - uses: PyO3/maturin-action@v1
        env:
          UNIRUN_GUESTS: ${{ github.workspace }}/guests/guest-amd64,${{ github.workspace }}/guests/guest-arm64
        with:
          args: --profile dist --out dist
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          manylinux: "2_28"
          docker-options: --env UNIRUN_GUESTS
          before-script-linux: dnf install --assumeyes glibc-static
      - name: Run tasks from the wheel
        run: |
          python3 -m venv installed
          installed/bin/pip install --no-index dist/*.whl
          installed/bin/python -m unirun run --config configs/answers.yaml --min-reward 1
      # The macOS runners have no Docker.
      - name: Run tasks in containers, and on Ubuntu 20.04
        if: runner.os == 'Linux'
        run: |
          installed/bin/unirun run --config configs/docker.yaml --min-reward 1
          docker run --rm --volume "$PWD:/checkout:ro" --workdir /checkout ubuntu:20.04 \
            installed/bin/unirun run --config configs/answers.yaml --out /tmp/out --min-reward 1
      - name: Pack the wheel's binary
        env:
          NAME: unirun-${{ matrix.name }}
        run: |
          mkdir "$NAME"
          cp installed/bin/unirun README.md CHANGELOG.md LICENSE-* "$NAME"
          tar -czf "$NAME.tar.gz" "$NAME"
          cp dist/*.whl .
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.name }}
          path: |
            unirun-*.tar.gz
            unirun-*.whl

  release:
    needs: binaries
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum unirun-*.tar.gz unirun-*.whl guest-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." \
            unirun-*.tar.gz unirun-*.whl guest-* SHA256SUMS
