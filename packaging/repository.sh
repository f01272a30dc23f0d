#!/bin/sh
# Makes a directory of the agent's packages an apt repository, a dnf repository and a release for the updater.
#
#   repository.sh DIRECTORY
#
# The one secret key in GNUPGHOME signs all three. package.sh has signed the rpms themselves.
set -eu
cd "$1"
rm -rf InRelease Packages repodata SHA256SUMS.asc

apt-ftparchive packages . | sed 's|^Filename: \./|Filename: |' >Packages
release=$(apt-ftparchive -o APT::FTPArchive::Release::Origin=onboarding-agent -o APT::FTPArchive::Release::Label=onboarding-agent release .)
printf '%s\n' "$release" | gpg --batch --digest-algo SHA256 --clearsign >InRelease

# RHEL 8 reads gzip, and newer versions of createrepo_c default to zstd.
createrepo_c --quiet --no-database --general-compress-type gz .
gpg --batch --digest-algo SHA256 --armor --detach-sign repodata/repomd.xml

sha256sum onboarding-agent_* >SHA256SUMS
gpg --batch --digest-algo SHA256 --armor --detach-sign SHA256SUMS

gpg --batch --armor --export >onboarding-agent.asc
