# packaging/package.sh sets the variables and fills $STAGE.
name: onboarding-agent
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
section: net
maintainer: The onboarding-agent project <onboarding-agent@mesh.internal>
license: Apache-2.0
description: |-
  Joins this host to an Istio service mesh
  The agent proves the host's identity to the onboarding plane, installs and
  supervises the Istio sidecar, and reports the application's health.

contents:
  - {src: "${STAGE}/onboarding-agent", dst: /usr/bin/onboarding-agent, expand: true, file_info: {mode: 0755}}
  - {src: systemd/*.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {src: systemd/*.socket, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {src: ../onboarding-ports.service, dst: /usr/lib/systemd/system/sysinit.target.wants/onboarding-ports.service, type: symlink}
  - {src: ../onboarding-updater.service, dst: /usr/lib/systemd/system/multi-user.target.wants/onboarding-updater.service, type: symlink}
  - {dst: /usr/lib/systemd/system/nftables.service.d, type: dir, file_info: {mode: 0755}}
  - {src: systemd/nftables-drop-in.conf, dst: /usr/lib/systemd/system/nftables.service.d/onboarding-agent.conf, file_info: {mode: 0644}}
  - {dst: /etc/onboarding-agent, type: dir, file_info: {mode: 0755}}
  - {dst: /usr/share/onboarding-agent, type: dir, file_info: {mode: 0755}}
  - {src: packaging/agent.config.yaml, dst: /usr/share/onboarding-agent/agent.config.yaml, file_info: {mode: 0644}}
  - {src: "${STAGE}/package", dst: /usr/share/onboarding-agent/package, expand: true, file_info: {mode: 0644}}
  - {src: "${STAGE}/release-key.asc", dst: /usr/share/onboarding-agent/release-key.asc, expand: true, file_info: {mode: 0644}}
  - {src: "${STAGE}/onboarding-agent.8.gz", dst: /usr/share/man/man8/onboarding-agent.8.gz, expand: true, file_info: {mode: 0644}}
  - {src: "${STAGE}/bash", dst: /usr/share/bash-completion/completions/onboarding-agent, expand: true, file_info: {mode: 0644}}
  - {src: "${STAGE}/fish", dst: /usr/share/fish/vendor_completions.d/onboarding-agent.fish, expand: true, file_info: {mode: 0644}}
  - {src: "${STAGE}/zsh", dst: /usr/share/zsh/vendor-completions/_onboarding-agent, packager: deb, expand: true, file_info: {mode: 0644}}
  - {src: "${STAGE}/zsh", dst: /usr/share/zsh/site-functions/_onboarding-agent, packager: rpm, expand: true, file_info: {mode: 0644}}
  - {dst: /usr/share/onboarding-agent/docs, type: dir, file_info: {mode: 0755}}
  - {src: docs/troubleshooting.md, dst: /usr/share/onboarding-agent/docs/troubleshooting.md, file_info: {mode: 0644}}
  - {src: docs/live-host.md, dst: /usr/share/onboarding-agent/docs/live-host.md, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/onboarding-agent/copyright, packager: deb, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/licenses/onboarding-agent/LICENSE, packager: rpm, type: license, file_info: {mode: 0644}}

scripts:
  postinstall: packaging/scripts/postinstall.sh
  preremove: packaging/scripts/preremove.sh
  postremove: packaging/scripts/postremove.sh

overrides:
  deb:
    depends: [passwd]

rpm:
  # The default is the name of the machine that builds.
  buildhost: localhost
  # Without a key the rpm is not signed.
  signature: {key_file: "${RPM_SIGNING_KEY}"}
