VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -s -w -X main.version=$(VERSION)
# gRPC's tracing would bring in templates, with which the linker must keep every method.
BUILD := go build -trimpath -tags grpcnotrace -ldflags '$(LDFLAGS)'
CRDS := packaging/helm/onboarding-plane/definitions

# $(call tool,NAME) is the path of a pinned tool, which is built on first use.
tool = "$$(go run ./lab/cmd/find $(1))"

.PHONY: build lint generate check-generated test demo chaos bench lab-up lab-down clean

build:
	CGO_ENABLED=0 $(BUILD) -o bin/ ./cmd/...

lint:
	go vet ./...
	$(call tool,golangci-lint) run ./...

generate:
	cd api && PATH="$$(go run ../lab/cmd/find -path buf protoc-gen-go protoc-gen-go-grpc):$$PATH" buf generate
	$(call tool,controller-gen) object crd paths=./plane/crd/... output:crd:dir=$(CRDS)

generated = find api plane/crd $(CRDS) -type f -exec sha256sum {} + | sort -k 2

check-generated:
	@mkdir -p .lab && $(generated) > .lab/generated
	@$(MAKE) --no-print-directory generate
	@$(generated) | diff .lab/generated - || { echo 'These generated files were stale. They are current now: commit them.'; exit 1; }

# -count=1 because Go's test cache cannot see the programs that tests run. Scenarios mostly wait, so four fit two cores.
test:
	@go run ./lab/cmd/find etcd kube-apiserver helm pilot-agent pilot-discovery > /dev/null
	go test -count=1 -timeout 60m -parallel 4 $(TESTFLAGS) ./...

demo:
	@go run ./lab/cmd/lab demo

chaos:
	@go run ./lab/cmd/lab chaos $(ARGS)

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
