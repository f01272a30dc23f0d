#!/bin/sh
# Both formats run this after an install and after an upgrade. It enrols nothing.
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

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# A restart leaves the sidecar running. Waiting for it could deadlock a boot.
	systemctl --no-block try-restart onboarding-agent.service || true
fi
