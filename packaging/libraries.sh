#!/bin/sh
# Downloads Debian's C library, which Envoy needs in the agent's image, as DIRECTORY/ARCH/*.deb. It needs no root.
#
#   libraries.sh DIRECTORY ARCH...
set -eu
dir=$1
shift

command -v mmdebstrap >/dev/null || {
	echo "cannot build the agent's image: mmdebstrap is missing; install the packages mmdebstrap and debian-archive-keyring" >&2
	exit 1
}
for arch; do
	rm -rf "${dir:?}/$arch"
	mkdir -p "$dir/$arch"
	# It finds the security updates and checks Debian's signatures on any system. This variant runs no package's script.
	PACKAGES=$(realpath "$dir/$arch") mmdebstrap --quiet --variant=extract --mode=chrootless --skip=check/chrootless,essential/unlink \
		--architectures="$arch" --include=libc6 --extract-hook='cp "$1"/var/cache/apt/archives/*.deb "$PACKAGES"' bookworm /dev/null
done
