ARCHES ?= amd64 arm64
DIST ?= dist
# Only the command line may name where to push. The environment may hold another project's IMAGE.
IMAGE :=
SIGNING_KEY :=
IMAGE_REPOSITORY := onboarding-plane
PLATFORMS := darwin/amd64 darwin/arm64 windows/amd64

.PHONY: packages image push-image agent-image push-agent-image release

# $(call cross,ARCH,COMMAND) builds a command into bin/ARCH/.
cross = CGO_ENABLED=0 GOOS=linux GOARCH=$(1) $(BUILD) -buildvcs=false -o bin/$(1)/ ./cmd/$(2)

# Leaves one deb and one rpm for each architecture in dist/, which the plane can serve as its --package-dir.
packages:
	mkdir -p $(DIST) && rm -f $(DIST)/onboarding-agent_*
	set -e; native=$$(go env GOHOSTARCH); \
	for arch in $$(printf '%s\n' $$native $(ARCHES) | sort -u); do \
		$(call cross,$$arch,onboarding-agent); \
	done; \
	for arch in $(ARCHES); do \
		NFPM=$(call tool,nfpm) NATIVE=bin/$$native/onboarding-agent packaging/package.sh bin/$$arch/onboarding-agent $$arch '$(VERSION)' $(DIST); \
	done
	cd $(DIST) && sha256sum onboarding-agent_* > SHA256SUMS

# Leaves the plane's image, which holds the packages, as an OCI layout in dist/image/.
image: packages
	set -e; for arch in $(ARCHES); do $(call cross,$$arch,onboarding-plane); done
	go run ./packaging/image build $(DIST)/image '$(VERSION)' $(DIST) $(foreach arch,$(ARCHES),$(arch)=bin/$(arch)/onboarding-plane)

# Leaves the agent's image, for ECS tasks, as an OCI layout in dist/agent-image/.
agent-image:
	set -e; for arch in $(ARCHES); do $(call cross,$$arch,onboarding-agent); done
	packaging/libraries.sh bin/libraries $(ARCHES)
	go run ./packaging/image agent $(DIST)/agent-image '$(VERSION)' bin/libraries $(foreach arch,$(ARCHES),$(arch)=bin/$(arch)/onboarding-agent)

release:
	@ARCHES='$(ARCHES)' BUILD="$(BUILD)" HELM=$(call tool,helm) MAKE='$(MAKE)' \
		packaging/release.sh '$(DIST)' '$(VERSION)' '$(SIGNING_KEY)' '$(IMAGE_REPOSITORY)' $(PLATFORMS)

push-image:
	go run ./packaging/image push $(DIST)/image '$(IMAGE)'

push-agent-image:
	go run ./packaging/image push $(DIST)/agent-image '$(IMAGE)'
