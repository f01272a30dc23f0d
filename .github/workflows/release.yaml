name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      VERSION: ${{ github.ref_name }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
          cache: false
      - name: Name the image
        run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/onboarding-plane" >> "$GITHUB_ENV"
      - name: Build the packages, the image, the plane and the chart
        run: |
          make image
          for arch in amd64 arm64; do
            cp "bin/$arch/onboarding-plane" "dist/onboarding-plane_${VERSION#v}_linux_$arch"
          done
          cp -r packaging/helm/onboarding-plane "$RUNNER_TEMP/chart"
          sed -i "s|repository: onboarding-plane|repository: $IMAGE|" "$RUNNER_TEMP/chart/values.yaml"
          helm package "$RUNNER_TEMP/chart" --version "${VERSION#v}" --app-version "${VERSION#v}" --destination dist
          cd dist && sha256sum onboarding-* > SHA256SUMS
      - name: Push the image
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          make push-image IMAGE="$IMAGE:${VERSION#v}"
      - name: Draft the release
        run: gh release create "$VERSION" --draft --verify-tag --generate-notes dist/onboarding-* dist/SHA256SUMS
