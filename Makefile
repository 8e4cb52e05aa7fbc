BUF_VERSION := 1.66.0
LINT_VERSION := 2.12.2
TOOLS := .tools/bin
# Versions are in the names, so that changing one installs it.
BUF := $(TOOLS)/buf-$(BUF_VERSION)
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)
FUZZTIME ?= 20s

.PHONY: build test bench fuzz demo lint generate check-generated clean

build:
	CGO_ENABLED=0 go build -o stackyard ./cmd/stackyard

# Property tests are seeded, so that a failure repeats.
test:
	RAPID_SEED=1 RAPID_NOFAILFILE=true go test -race -timeout 20m ./...

bench:
	go test -run '^$$' -bench . -benchtime 1x -timeout 60m ./e2e

fuzz:
	@set -e; grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' internal services | while IFS=': ' read file _ target; do \
		echo "$$target"; go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x "./$$(dirname $$file)"; done

demo: build
	@examples/demo.sh

lint: $(BUF) $(LINT)
	go vet ./...
	$(LINT) run ./...
	$(BUF) lint

generate: $(BUF)
	go build -o $(TOOLS)/ google.golang.org/protobuf/cmd/protoc-gen-go
	$(BUF) generate $(GENERATE_FLAGS)

check-generated:
	rm -rf .tools/generated
	$(MAKE) generate GENERATE_FLAGS='--output .tools/generated'
	cd .tools/generated && find . -name '*.pb.go' | xargs -I {} diff -u ../../{} {}
	go mod tidy -diff

clean:
	rm -rf stackyard .demo .tools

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
