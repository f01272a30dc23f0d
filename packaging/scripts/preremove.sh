#!/bin/sh
# An upgrade runs this too, and must stop nothing: dpkg then passes "upgrade", and rpm 1.
set -e
case $1 in
remove | 0) ;;
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	# An update under way must not bring the package back.
	systemctl stop onboarding-updater.service || true
	rm -rf /var/lib/onboarding-updater/trial /var/lib/onboarding-updater/updates.json
	# The agent first, which withdraws the host and drains the sidecar.
	systemctl stop onboarding-agent.service || true
	systemctl stop onboarding-sidecar.service 'onboarding-sidecar@*.service' onboarding-ports.service || true
	# A stop leaves ports closed, and an agent that had crashed has left all its firewall rules.
	# This also gives the units of several workloads back to the host's network.
	/usr/bin/onboarding-agent leave --keep-identity || true
fi
if command -v systemctl >/dev/null; then
	systemctl --quiet disable onboarding-agent.service || true
fi
