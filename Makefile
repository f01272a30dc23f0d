VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X main.version=$(VERSION)
# gRPC's tracing would bring in templates, with which the linker must keep every method.
BUILD := go build -trimpath -tags grpcnotrace -ldflags '$(LDFLAGS)'
CRDS := packaging/helm/onboarding-plane/definitions

# $(call tool,NAME) is the path of a pinned tool, which is built on first use.
tool = "$$(go run ./lab/cmd/find $(1))"

.PHONY: build lint generate check-generated unit test test-long acceptance demo chaos bench lab-up lab-down clean

build:
	CGO_ENABLED=0 $(BUILD) -o bin/ ./cmd/...
	ln -sf onboarding-plane bin/kubectl-onboarding
	ln -sf onboarding-plane bin/kubectl_complete-onboarding

lint: tools/page/node_modules
	tools/page/node_modules/.bin/tsc --project tools/page
	tools/page/node_modules/.bin/eslint --config tools/page/eslint.config.js plane/dashboard/page
	go vet -tags long,acceptance ./...
	$(call tool,golangci-lint) run ./...

tools/page/node_modules: tools/page/package-lock.json
	cd tools/page && npm ci --no-audit --no-fund && touch node_modules

generate:
	cd api && PATH="$$(go run ../lab/cmd/find -path buf protoc-gen-go protoc-gen-go-grpc):$$PATH" buf generate
	$(call tool,controller-gen) object crd paths=./plane/crd/... output:crd:dir=$(CRDS)
	go test -count=1 ./cmd/... ./e2e/compat -run '^TestReference' -update

generated = find api plane/crd $(CRDS) docs/reference -type f -exec sha256sum {} + | sort -k 2

check-generated:
	@mkdir -p .lab && $(generated) > .lab/generated
	@$(MAKE) --no-print-directory generate
	@$(generated) | diff .lab/generated - || { echo 'These generated files were stale. They are current now: commit them.'; exit 1; }

# With -short, a test that needs the lab skips.
unit:
	go test -short $(TESTFLAGS) $$(go list ./... | grep -v /e2e)

# -count=1 because Go's test cache cannot see the programs that tests run. Scenarios mostly wait, so four fit two cores.
LAB_TEST := go test -count=1 -timeout 60m -parallel 4

# The cluster with pods gets the machine to itself. It runs the binaries that users get, which have no race detector.
# Nor has the simulation, in which each history is one goroutine.
test:
	@go run ./lab/cmd/find etcd kube-apiserver helm envoy pilot-agent pilot-discovery > /dev/null
	$(LAB_TEST) $(TESTFLAGS) $$(go list ./... | grep -v -e /e2e/pods -e /e2e/simulation)
	$(LAB_TEST) -p 1 $(filter-out -race,$(TESTFLAGS)) ./e2e/simulation ./e2e/pods
	@[ "$$(id -u)" = 0 ] || echo 'The tests that need root were skipped: pods, booted hosts and capture. TESTFLAGS=-v lists them.'

# The tests that are too long for CI have the build tag "long", and names that start with TestLong.
LONG_TEST = $(LAB_TEST) -timeout 4h -tags long -run '^TestLong' $(TESTFLAGS)

# The simulation has no real timers, so it runs beside the other tests, at the lowest priority.
# Linux shares the CPU among sessions first, so the simulation needs a session with that priority.
test-long:
	setsid sh -c 'echo 19 >/proc/self/autogroup; exec nice -n 19 "$$@"' sh $(LONG_TEST) ./e2e/simulation & \
	simulation=$$!; trap 'kill -TERM -$$simulation' INT TERM; \
	$(LONG_TEST) -p 1 $$(go list ./e2e/... | grep -v /e2e/simulation); status=$$?; \
	wait $$simulation && exit $$status

# The parity suite on your own cluster and VM. docs/parity.md has its variables.
acceptance: build
	ACCEPTANCE_VM='$(VM)' ACCEPTANCE_NAMESPACE='$(NAMESPACE)' ACCEPTANCE_PLANE_NAMESPACE='$(PLANE_NAMESPACE)' ACCEPTANCE_IMAGE='$(APP_IMAGE)' \
		ACCEPTANCE_SSH='$(SSH)' ACCEPTANCE_OUTSIDE='$(OUTSIDE)' ACCEPTANCE_TRUST_DOMAIN='$(TRUST_DOMAIN)' ACCEPTANCE_COMMAND='$(CURDIR)/bin/onboarding-plane' \
		CGO_ENABLED=0 $(LAB_TEST) -v -tags acceptance -run '^TestAcceptance$$' $(TESTFLAGS) ./e2e/pods

demo:
	@go run ./lab/cmd/lab demo

# Rollouts and edits need a kernel setting, so as root the run gets a network namespace. Nothing can be downloaded in there.
chaos:
	@go run ./lab/cmd/find etcd kube-apiserver helm envoy pilot-agent pilot-discovery > /dev/null && go mod download
	@if [ "$$(id -u)" = 0 ]; then \
		unshare --net sh -ec 'ip link set lo up; echo 1 >/proc/sys/net/ipv4/tcp_migrate_req; exec go run ./lab/cmd/lab chaos -changes $(ARGS)'; \
	else \
		echo 'Without root the run has no rollouts and no edits.'; go run ./lab/cmd/lab chaos $(ARGS); \
	fi

bench: build
	@ONBOARDING_LAB_ONBOARDING_AGENT=$(CURDIR)/bin/onboarding-agent ONBOARDING_LAB_ONBOARDING_PLANE=$(CURDIR)/bin/onboarding-plane \
		go run ./lab/cmd/lab bench $(ARGS)

lab-up:
	@go run ./lab/cmd/lab up

lab-down:
	@go run ./lab/cmd/lab down

clean:
	rm -rf bin dist .lab/bin .lab/sidecars

-include packaging/packages.mk
