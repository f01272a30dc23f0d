#!/bin/sh
# Installs onboarding-agent from the plane that served this script, and starts it.
#
#   sh install.sh [TOKEN-FILE [--workload NAME --unit UNIT ...]]
#
# With a token it joins the mesh, and returns once the host is serving. What follows the token is for `onboarding-agent join`.
set -eu

# The plane puts its address and its roots here.
url=@URL@
roots=@ROOTS@

fail() {
	echo "cannot install onboarding-agent: $*" >&2
	exit 1
}

has() { command -v "$1" >/dev/null 2>&1; }

# A version that cannot be read stops nothing: the host may well be fine.
check_versions() {
	upgrade="upgrade the operating system, to RHEL 8, Debian 10, Ubuntu 20.04 or later"
	systemd=$(systemctl --version 2>/dev/null | sed -n 's/^systemd \([0-9][0-9]*\).*/\1/p')
	[ -z "$systemd" ] || [ "$systemd" -ge 239 ] || fail "this host has systemd $systemd, and needs 239 or later; $upgrade"
	glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null | sed -n 's/^glibc 2\.\([0-9][0-9]*\).*/\1/p')
	[ -z "$glibc" ] || [ "$glibc" -ge 28 ] || fail "this host has glibc 2.$glibc, and Envoy needs 2.28 or later; $upgrade"
}

inspect_host() {
	[ "$(id -u)" = 0 ] || fail "this needs root; run it again with sudo"
	[ -d /run/systemd/system ] || fail "this host does not run systemd; run the onboarding-agent binary under its own init system instead"
	check_versions
	case $(uname -m) in
	x86_64) arch=amd64 ;;
	aarch64 | arm64) arch=arm64 ;;
	*) fail "there is no package for the architecture $(uname -m); use an amd64 or arm64 host" ;;
	esac
	# Either tool can be installed on the other's system: the one that owns the base system counts.
	if has dpkg-query && dpkg-query -W dpkg >/dev/null 2>&1; then
		format=deb
	elif has rpm; then
		format=rpm
	else
		fail "this host has neither dpkg nor rpm; run the onboarding-agent binary by hand instead"
	fi
	for tool in curl sha256sum; do
		has $tool || fail "$tool is missing; install it and run this again"
	done
}

fetch() {
	set -- --output "$work/$1" "$url/$format/$arch/$1"
	[ -z "$roots" ] || set -- --cacert "$work/roots.pem" "$@"
	problem=$(curl --fail --silent --show-error --globoff --connect-timeout 10 --speed-limit 1000 --speed-time 60 "$@" 2>&1) ||
		fail "the download from $url/$format/$arch/ failed: $(echo "$problem" | head -n 1)"
}

# The output is not kept in a file, to which SELinux would not let useradd write.
install_deb() {
	installed=$(dpkg-query -W -f '${db:Status-Status} ${Version}' onboarding-agent 2>/dev/null || true)
	case $installed in
	"installed "*) dpkg --compare-versions "${installed#* }" lt "$(dpkg-deb -f "$1" Version)" || return 0 ;;
	esac
	# At first boot another package manager often holds the lock.
	tries=60
	until log=$(LC_ALL=C dpkg --force-confold --install "$1" </dev/null 2>&1); do
		tries=$((tries - 1))
		echo "$log" | grep -q 'lock.* another process' && [ $tries -gt 0 ] || return 1
		sleep 5
	done
}

install_rpm() {
	log=$(LC_ALL=C rpm --upgrade "$1" </dev/null 2>&1) || echo "$log" | grep -q 'is already installed'
}

# Nothing runs until the last line has arrived.
main() {
	[ $# -le 1 ] || [ "${2%%=*}" = --workload ] || fail "the only argument is the file that holds the join token, unless --workload follows it"
	inspect_host
	[ $# = 0 ] || [ -r "$1" ] || fail "the token file is not readable; give the name of a file that holds the join token"
	work=$(mktemp -d)
	trap 'rm -rf "$work"' EXIT
	trap 'exit 1' HUP INT TERM
	printf '%b' "$roots" >"$work/roots.pem"

	package=onboarding-agent.$format
	fetch "$package"
	fetch "$package.sha256"
	(cd "$work" && sha256sum --check --status "$package.sha256" 2>/dev/null) ||
		fail "$package does not match its checksum; run this again, and if it persists look for a proxy that alters downloads"
	"install_$format" "$work/$package" || {
		printf '%s\n' "$log" >&2
		fail "the package manager refused $package, for the reason above"
	}
	echo "Installed: $(/usr/bin/onboarding-agent version)"

	if [ $# != 0 ]; then
		/usr/bin/onboarding-agent join --join-token-file "$@"
	else
		systemctl --quiet --no-block enable --now onboarding-agent.service
	fi
}

main "$@"
