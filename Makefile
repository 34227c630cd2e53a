export NODEKILN_LAB ?= /var/cache/nodekiln-lab
export PATH := $(NODEKILN_LAB)/tools/go/bin:$(PATH)
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false

# Programs are compiled as you. Only the set-up and the lab run as root.
ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env "PATH=$(PATH)" "NODEKILN_LAB=$(NODEKILN_LAB)"
LAB_TEST := go test -tags lab -count 1 -p 1 -parallel 8 -timeout 180m -exec '$(ROOT)'
# gRPC's trace pages use templates, for which the linker would keep every method of every type: a fifth of the agent.
BUILD := go build -tags grpcnotrace -ldflags '-s -w'
CONTROLLER_GEN := go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
# Through the environment, so that the shell never reads the expression.
export TEST_RUN := $(value RUN)

.PHONY: bench dist test-dist test-reproducible fuzz build agents setup setup-dist lab lint test test-long test-arm64 test-upstream demo playground generate check-generated
.NOTPARALLEL:

# The three programs, and the controller's image and chart, in out/.
build:
	$(BUILD) -o out/ ./cmd/...
	go run ./release/pack controller out/nodekiln-controller.tar $$(go env GOARCH)=out/nodekiln-controller
	go run ./release/pack chart out/nodekiln-chart.tgz

# The agent for each architecture, where `nodekiln build` looks for it.
agents:
	for arch in amd64 arm64; do GOARCH=$$arch $(BUILD) -o out/nodekiln-agent-$$arch ./cmd/nodekiln-agent || exit; done

# All that a release holds, in out/dist.
dist: export VERSION = $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' internal/version/version.go)
dist: setup-dist build agents
	mkdir -p out/completions
	for shell in bash zsh fish; do out/nodekiln completion $$shell >out/completions/$$shell || exit; done
	$(NODEKILN_LAB)/tools/goreleaser/goreleaser release --snapshot --clean --parallelism 1 --timeout 1h
	release/dist.sh

setup:
	@$(ROOT) test/setup.sh

setup-dist:
	@$(ROOT) test/setup.sh dist

lab: setup build
	go build -ldflags '-s -w' -o out/lab/ ./test/workload

# The linter's cache holds the paths of the checkout that filled it, so each checkout has its own.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/out/_lint-cache
lint: setup
	go vet -tags lab ./...
	$(NODEKILN_LAB)/tools/lint/golangci-lint run

ifeq ($(TEST_RUN),)
test: lab lint
	go test ./...
	@$(LAB_TEST) -v ./test/e2e
else
test: lab
	@$(ROOT) test/setup.sh long
	go test -count 1 -v -run "$$TEST_RUN" ./...
	@$(LAB_TEST) -v -run "$$TEST_RUN" ./test/e2e ./test/long/...
endif

# GROUP is a folder of test/long. Without it, every group runs in turn.
test-long: lab check-generated
	@$(ROOT) test/setup.sh long
	@$(LAB_TEST) -v -run "$$TEST_RUN" ./test/long/$(or $(GROUP),...)

test-reproducible: lab
	@$(ROOT) test/setup.sh release
	@$(LAB_TEST) -v -run TestIdenticalBytes ./test/release

test-dist: lab dist
	@$(ROOT) test/setup.sh release
	@$(LAB_TEST) -v -run "$$TEST_RUN" -skip TestIdenticalBytes ./test/release

ROUNDS ?= 3
bench: lab
	@$(ROOT) test/setup.sh bench
	@go run -exec '$(ROOT)' ./test/bench -run "$$TEST_RUN" -rounds $(ROUNDS)

test-arm64: lab
	@$(ROOT) test/setup.sh arm64
	GOARCH=arm64 $(BUILD) -o out/lab/arm64/ ./cmd/nodekiln-agent ./test/workload
	@$(LAB_TEST) -v ./test/arm64

# Needs the internet: Ubuntu's archive, Flatcar's releases and the official components. Publishing needs cloud accounts.
test-upstream: lab
	@$(ROOT) test/setup.sh upstream
	@$(LAB_TEST) -v -run "$$TEST_RUN" ./test/upstream

# Each fuzzer in turn. An input that fails is saved under testdata/, where every later test run finds it.
FUZZ_TIME ?= 1m
fuzz:
	grep -ro --include '*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZ_TIME) -fuzzminimizetime 5s "$${file%/*}" || exit; done

demo: lab
	@go run -exec '$(ROOT)' ./test/demo

# A shell beside a cluster, for docs/tutorial.md.
playground: lab
	@go run -exec '$(ROOT)' ./test/playground

# Run after a change to a type in api/, or to a command or a flag.
generate:
	$(CONTROLLER_GEN) object crd paths=./api output:crd:dir=controller/manifests
	go run ./release/reference

check-generated:
	rm -rf out/_generated
	$(CONTROLLER_GEN) object crd paths=./api output:dir=out/_generated
	diff out/_generated/zz_generated.deepcopy.go api/
	for crd in out/_generated/*.yaml; do diff $$crd controller/manifests/ || exit; done
