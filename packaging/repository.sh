#!/bin/sh
# Makes a directory of the agent's packages an apt repository and a dnf repository.
#
#   repository.sh DIRECTORY
#
# The one secret key in GNUPGHOME signs both. package.sh has signed the rpms themselves.
set -eu
cd "$1"
rm -rf InRelease Packages repodata

apt-ftparchive packages . | sed 's|^Filename: \./|Filename: |' >Packages
release=$(apt-ftparchive -o APT::FTPArchive::Release::Origin=onboarding-agent -o APT::FTPArchive::Release::Label=onboarding-agent release .)
printf '%s\n' "$release" | gpg --batch --digest-algo SHA256 --clearsign >InRelease

# RHEL 8 reads gzip, and newer versions of createrepo_c default to zstd.
createrepo_c --quiet --no-database --general-compress-type gz .
gpg --batch --digest-algo SHA256 --armor --detach-sign repodata/repomd.xml

gpg --batch --armor --export >onboarding-agent.asc
