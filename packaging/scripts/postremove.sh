#!/bin/sh
# The accounts stay, so that files left elsewhere never pass to a new owner.
set -e
case $1 in
remove | 0) ;;
purge)
	rm -rf /var/lib/onboarding-agent /var/lib/onboarding-updater /etc/onboarding-agent
	rm -f /etc/systemd/system/*.service.wants/onboarding-app@*.service /etc/systemd/system/*.service.wants/onboarding-withdraw@*.service
	;;
*) exit 0 ;;
esac

umount --quiet --lazy /run/onboarding-agent/netns/* 2>/dev/null || true
rm -rf /run/onboarding-agent /run/systemd/system/onboarding-sidecar.service.d
# `leave` has removed these, unless a workload's state was damaged. With one left, its unit could not start.
for file in /etc/systemd/system/*.service.d/50-onboarding-workload-*.conf /etc/systemd/system/onboarding-agent.service.d/50-workloads.conf; do
	[ ! -e "$file" ] || { rm "$file" && rmdir --ignore-fail-on-non-empty "${file%/*}"; }
done
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
