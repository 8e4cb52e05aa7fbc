BUF_VERSION := 1.66.0
LINT_VERSION := 2.12.2
KUBERNETES_VERSION := 1.34.3
ETCD_VERSION := 3.4.16
TOOLS := .tools/bin
# Versions are in the names, so that changing one installs it.
BUF := $(TOOLS)/buf-$(BUF_VERSION)
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)
KUBERNETES := .tools/kubernetes-$(KUBERNETES_VERSION)-etcd-$(ETCD_VERSION)
BASELINE := testdata/schema.binpb
FUZZTIME ?= 20s
CHAOS ?= full
VERSION ?= $(shell git describe --tags --always --dirty)
DIST ?= dist

.PHONY: build test test-deploy chaos bench fuzz demo release-binary image dist lint breaking baseline generate check-generated clean

build:
	CGO_ENABLED=0 go build -o stackyard ./cmd/stackyard

# The race detector would only slow these: they compute in one goroutine, or put it into the binary that they run.
PLAIN := /e2e$$|/internal/(bolt|itanium|wire|x86)$$|/runner/(emulate|logs|snippets)$$

# Property tests are seeded, so that a failure repeats.
test: export RAPID_SEED = 1
test: export RAPID_NOFAILFILE = true
test:
	go test -race $$(go list ./... | grep -Ev '$(PLAIN)')
	STACKYARD_RACE=1 go test -parallel 3 -timeout 20m $$(go list ./... | grep -E '$(PLAIN)')

# The manifests, the image and the archive. A control plane on PATH does too.
test-deploy: $(BUF) $(if $(shell command -v micromamba),$(KUBERNETES))
	PATH="$(CURDIR)/$(KUBERNETES)/bin:$$PATH" go test -tags deploy -count 1 -run '^Test(Deploy|Release)' -timeout 20m ./e2e

chaos:
	STACKYARD_CHAOS=$(CHAOS) go test -count 1 -run '^TestChaos$$' -v -timeout 90m ./e2e

bench:
	go test -run '^$$' -bench . -benchtime 1x -timeout 60m ./e2e

fuzz:
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' internal services | while IFS=': ' read file _ target; do \
		echo "$$target"; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x "./$$(dirname $$file)"; done

demo: build
	@examples/demo.sh

# Nothing of this machine or its Go settings gets into a release.
RELEASE_GO := CGO_ENABLED=0 GOFLAGS=-buildvcs=false GOOS=linux GOARCH=amd64 GOAMD64=v1

release-binary:
	$(RELEASE_GO) go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o "$(DIST)/stackyard" ./cmd/stackyard

image: release-binary
	go run ./deploy/release image "$(VERSION)" "$(DIST)/stackyard" "$(DIST)/stackyard-$(VERSION).oci.tar"

dist: release-binary
	go run ./deploy/release archive "$(VERSION)" "$(DIST)/stackyard" "$(DIST)/stackyard-$(VERSION)-linux-amd64.tar.gz"
	cd "$(DIST)" && sha256sum "stackyard-$(VERSION)-linux-amd64.tar.gz" >"stackyard-$(VERSION)-linux-amd64.tar.gz.sha256"

lint: $(BUF) $(LINT)
	go vet -tags deploy ./...
	$(LINT) run --build-tags deploy ./...
	$(BUF) lint

# The baseline is a file, so that the check needs no history.
breaking: $(BUF)
	$(BUF) breaking --against $(BASELINE)

baseline: $(BUF)
	$(BUF) build --exclude-source-info -o $(BASELINE)

generate: $(BUF)
	go build -o $(TOOLS)/ google.golang.org/protobuf/cmd/protoc-gen-go
	$(BUF) generate $(GENERATE_FLAGS)

check-generated:
	rm -rf .tools/generated
	$(MAKE) generate GENERATE_FLAGS='--output .tools/generated'
	cd .tools/generated && find . -name '*.pb.go' | xargs -I {} diff -u ../../{} {}
	go mod tidy -diff

clean:
	rm -rf stackyard dist .demo .tools

# Building a tool takes minutes, so conda-forge's build is taken where micromamba is at hand.
define install
	mkdir -p $(TOOLS)
	if command -v micromamba >/dev/null; then \
		micromamba create -q -y -p "$(CURDIR)/.tools/$(1)" -c conda-forge $(1)=$(2) && cp .tools/$(1)/bin/$(1) $@; \
	else \
		GOBIN="$(CURDIR)/.tools/$(1)" go install $(3)@v$(2) && cp .tools/$(1)/$(1) $@; \
	fi
endef

$(BUF):
	$(call install,buf,$(BUF_VERSION),github.com/bufbuild/buf/cmd/buf)

$(LINT):
	$(call install,golangci-lint,$(LINT_VERSION),github.com/golangci/golangci-lint/v2/cmd/golangci-lint)

$(KUBERNETES):
	micromamba create -q -y -p "$(CURDIR)/$@" -c conda-forge etcd=$(ETCD_VERSION) \
		kubernetes-server=$(KUBERNETES_VERSION) kubernetes-client=$(KUBERNETES_VERSION) || { rm -rf $@; false; }
