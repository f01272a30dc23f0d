#!/bin/sh
# Builds all that a release publishes. `make release` runs it, and docs/releases.md says what it leaves.
#
#   release.sh DIST VERSION SIGNING_KEY IMAGE_REPOSITORY OS/ARCH...
#
# ARCHES, BUILD, HELM and MAKE come from the Makefile.
set -eu
umask 022
dist=$1 tag=$2 version=${2#v} key=$3 image=$4
shift 4

fail() {
	echo "cannot make a release: $*" >&2
	exit 1
}

echo "$tag" | grep -Eqx 'v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?' || fail "VERSION is $tag; give one such as VERSION=v1.2.3 or VERSION=v1.2.3-rc1"
echo "$image" | grep -Eqx '([a-z0-9.:-]+/)?[a-z0-9._/-]+' || fail "IMAGE_REPOSITORY is $image; give one in lower case and with no tag, such as registry.example.com/onboarding-plane"
[ -f "$key" ] || fail "SIGNING_KEY names no file; give an OpenPGP secret key, which docs/releases.md shows how to make"
for tool in gpg apt-ftparchive createrepo_c mmdebstrap; do
	command -v $tool >/dev/null || fail "$tool is missing; install the packages gnupg, apt-utils, createrepo-c and mmdebstrap"
done

work=$(mktemp -d)
export GNUPGHOME="$work/gnupg"
trap 'gpgconf --kill gpg-agent; rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
mkdir -m 700 "$GNUPGHOME"
gpg --batch --quiet --import "$key" && echo test | gpg --batch --pinentry-mode error --sign >/dev/null ||
	fail "gpg cannot sign with $key; give a secret key that has no passphrase and has not expired"
# The fourth field is the algorithm, and 1 is RSA.
[ "$(gpg --list-keys --with-colons | grep '^pub' | cut -d: -f4)" = 1 ] || fail "$key must hold one key, of type RSA, since rpm on RHEL 8 reads no other"
gpg --batch --armor --export-secret-keys >"$GNUPGHOME/rpm.asc"
gpg --batch --armor --export >"$work/public.asc"

# An earlier release stays until this one is whole.
out=$work/release
RPM_SIGNING_KEY=$GNUPGHOME/rpm.asc RELEASE_KEY=$work/public.asc $MAKE --no-print-directory packages DIST="$out/repository" VERSION="$tag"
packaging/repository.sh "$out/repository"
cp "$out"/repository/onboarding-agent* "$out"

for platform in $(printf '%s\n' "$@" $(printf 'linux/%s ' $ARCHES) | sort -u); do
	os=${platform%/*} arch=${platform#*/}
	file=$out/onboarding-plane_${version}_${os}_$arch$(GOOS=$os go env GOEXE)
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch sh -c "$BUILD"' -buildvcs=false -o "$0" ./cmd/onboarding-plane' "$file"
done

set --
for arch in $ARCHES; do
	set -- "$@" "$arch=$out/onboarding-plane_${version}_linux_$arch"
done
go run ./packaging/image build "$dist/image" "$tag" "$out/repository" "$@"
$MAKE --no-print-directory agent-image DIST="$dist" VERSION="$tag"

# archive LAYOUT NAME
archive() {
	go run ./packaging/image wrap "$1" "$work/$2"
	tar --create --file "$out/$2-$version.oci.tar" --directory "$work/$2" --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 blobs index.json oci-layout
}
archive "$dist/image" onboarding-plane
archive "$dist/agent-image" onboarding-agent

cp -r packaging/helm/onboarding-plane "$work/chart"
sed -i "s|^  repository: onboarding-plane$|  repository: $image|" "$work/chart/values.yaml"
"$HELM" package "$work/chart" --version "$version" --app-version "$version" --destination "$out" >/dev/null

go run ./packaging/sbom "$version" $(printf 'bin/%s/onboarding-agent ' $ARCHES) "$out"/onboarding-plane_* >"$out/onboarding-$version.cdx.json"

(cd "$out" && sha256sum onboarding-* >SHA256SUMS && gpg --batch --armor --detach-sign SHA256SUMS)
rm -rf "$dist/release"
mv "$out" "$dist/release"
echo "The release is in $dist/release, signed by $(gpg --list-keys --with-colons | grep -m 1 '^fpr' | cut -d: -f10)."
