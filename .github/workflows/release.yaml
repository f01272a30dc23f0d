name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04
    # Every host runs as root what the signing key signs, so the key is a secret of an environment that needs an approval.
    environment: release
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
          cache: false
      - name: Prepare
        run: |
          echo "IMAGE_REPOSITORY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/onboarding-plane" >> "$GITHUB_ENV"
          sudo apt-get update
          sudo apt-get install --yes apt-utils createrepo-c debian-archive-keyring gnupg mmdebstrap
      - name: Build and sign
        env:
          KEY: ${{ secrets.SIGNING_KEY }}
        run: |
          trap 'rm "$RUNNER_TEMP/key.asc"' EXIT
          (umask 077; printenv KEY > "$RUNNER_TEMP/key.asc")
          unset KEY
          make release SIGNING_KEY="$RUNNER_TEMP/key.asc" IMAGE_REPOSITORY="$IMAGE_REPOSITORY"
      - name: Push the images and draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          make push-image IMAGE="$IMAGE_REPOSITORY:${VERSION#v}"
          make push-agent-image IMAGE="${IMAGE_REPOSITORY%/*}/onboarding-agent:${VERSION#v}"
          gh release create "$VERSION" --draft --verify-tag --generate-notes dist/release/onboarding-* dist/release/SHA256SUMS*
      - uses: actions/upload-pages-artifact@v3
        with:
          path: dist/release/repository

  repository:
    needs: release
    if: ${{ !contains(github.ref_name, '-') }}
    runs-on: ubuntu-24.04
    environment: github-pages
    permissions:
      pages: write
      id-token: write
    steps:
      - uses: actions/deploy-pages@v4
