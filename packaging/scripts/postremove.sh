#!/bin/sh
# The accounts stay, so that files left elsewhere never pass to a new owner.
set -e
case $1 in
remove | 0) ;;
purge)
	rm -rf /var/lib/onboarding-agent /etc/onboarding-agent
	rm -f /etc/systemd/system/*.service.wants/onboarding-app@*.service /etc/systemd/system/*.service.wants/onboarding-withdraw@*.service
	;;
*) exit 0 ;;
esac

rm -rf /run/onboarding-agent /run/systemd/system/onboarding-sidecar.service.d
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
