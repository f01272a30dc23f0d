#!/bin/sh
# Wraps a built agent in a deb and an rpm. Equal inputs give equal bytes.
#
#   package.sh BINARY ARCH VERSION DIRECTORY
#
# VERSION is what `git describe` prints. NFPM names nfpm. NATIVE names an agent
# that runs on this machine, to print the man page and the completions. RPM_SIGNING_KEY
# may name a secret key, whose signature then makes each rpm differ. RELEASE_KEY
# may name the public key by which a host is to verify later updates.
set -eu
binary=$(realpath "$1") out=$(realpath "$4") native=$(realpath "${NATIVE:-$1}")
cd "$(dirname "$0")/.."

# Both formats sort 1.0.0~rc1 before 1.0.0, and 1.0.0+3.gabc after it.
case $3 in
v[0-9]* | [0-9]*.*) version=$(echo "${3#v}" | sed -E 's/-([0-9]+-g[0-9a-f]+|dirty)/+\1/; s/^([0-9.]+)-/\1~/; s/-/./g') ;;
*) version=0.0.0+$(git rev-list --count HEAD 2>/dev/null || echo 0).$(echo "$3" | tr - .) ;;
esac

STAGE=$(mktemp -d)
trap 'rm -rf "$STAGE"' EXIT
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || echo 946684800)}"
export STAGE SOURCE_DATE_EPOCH ARCH="$2" PACKAGE_VERSION="$version"

cp "$binary" "$STAGE/onboarding-agent"
"$native" man >"$STAGE/onboarding-agent.8"
gzip -9n "$STAGE/onboarding-agent.8"
for shell in bash fish zsh; do
	"$native" completion $shell >"$STAGE/$shell"
done
cat "${RELEASE_KEY:-/dev/null}" >"$STAGE/release-key.asc"
for format in deb rpm; do
	name=onboarding-agent_${version}_$ARCH.$format
	echo "$name" >"$STAGE/package"
	"${NFPM:-nfpm}" package --packager $format --target "$out/$name"
done
