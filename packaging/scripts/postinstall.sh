#!/bin/sh
# Both formats run this after an install and after an upgrade. It enrolls nothing.
set -e

# add_account NAME HOME
add_account() {
	getent group "$1" >/dev/null || groupadd --system "$1"
	getent passwd "$1" >/dev/null ||
		useradd --system --gid "$1" --home-dir "$2" --no-create-home --shell /sbin/nologin "$1"
}
# The same account as Istio's package makes, so the two install in either order.
add_account istio-proxy /var/lib/istio
add_account onboarding-agent /nonexistent
add_account onboarding-probe /nonexistent

# The sidecar's cache of Wasm plugins, and a place for its access logs.
for dir in /var/lib/istio/data /var/log/istio; do
	[ -e $dir ] || [ -L $dir ] || install -d -m 0750 -o istio-proxy -g istio-proxy $dir
done

# Not a conffile: dpkg would prompt when cloud-init has written one first.
config=/etc/onboarding-agent/agent.config.yaml
[ -e $config ] || [ -L $config ] || install -m 0644 /usr/share/onboarding-agent/agent.config.yaml $config

# The updater accepts no version below the first, and only releases that one of these keys has signed.
install -d -m 0700 /var/lib/onboarding-updater
first=/var/lib/onboarding-updater/first-package
[ -s $first ] || { cp /usr/share/onboarding-agent/package $first && sync $first; }
key=/usr/share/onboarding-agent/release-key.asc
if [ -s $key ]; then
	held=/etc/onboarding-agent/release-keys/$(sha256sum <$key | cut -c 1-16).asc
	[ -s "$held" ] || { install -d -m 0755 "${held%/*}" && install -m 0644 $key "$held" && sync "$held"; }
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# A restart leaves the sidecar running. Waiting for it could deadlock a boot. The updater restarts the agent itself.
	[ -n "${ONBOARDING_UPDATER:-}" ] || systemctl --no-block try-restart onboarding-agent.service || true
fi
