name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  TAG: ${{ github.ref_name }}

jobs:
  checks:
    uses: ./.github/workflows/ci.yml

  build:
    needs: checks
    strategy:
      matrix:
        # Their C library is the oldest that a release runs on.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/package
      - name: Install the package and start a sandbox
        run: |
          sudo apt-get install -y ./target/dist/*.deb
          test "$(belljar --version)" = "belljar ${TAG#v}"
          belljar run -- true
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist/*
      - name: Build the image around the same executable
        env:
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$TAG-$(uname -m)
          tar -c -C target/release belljar | docker import - binary
          docker build --build-arg BINARY=binary --tag "$image" .
          docker run --rm --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
            --security-opt systempaths=unconfined "$image" belljar doctor
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Give both images one name
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          tags=(--tag "$image:$TAG")
          [[ $TAG == *-* ]] || tags+=(--tag "$image:latest")
          docker buildx imagetools create "${tags[@]}" "$image:$TAG-x86_64" "$image:$TAG-aarch64"
      - name: Publish the archives and packages
        run: |
          sha256sum belljar* >SHA256SUMS
          gh release create "$TAG" --verify-tag --generate-notes belljar* SHA256SUMS
