ARCHES ?= amd64 arm64

.PHONY: packages

# Leaves one deb and one rpm for each architecture in dist/, which the plane can serve as its --package-dir.
packages:
	mkdir -p dist && rm -f dist/onboarding-agent_*
	set -e; native=$$(go env GOHOSTARCH); \
	for arch in $$(printf '%s\n' $$native $(ARCHES) | sort -u); do \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$arch $(BUILD) -buildvcs=false -o bin/$$arch/ ./cmd/onboarding-agent; \
	done; \
	for arch in $(ARCHES); do \
		NFPM=$(call tool,nfpm) NATIVE=bin/$$native/onboarding-agent packaging/package.sh bin/$$arch/onboarding-agent $$arch '$(VERSION)' dist; \
	done
	cd dist && sha256sum onboarding-agent_* > SHA256SUMS
