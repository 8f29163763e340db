GOLANGCI_VERSION := v2.15.0
GOLANGCI := .tools/$(GOLANGCI_VERSION)/golangci-lint
PYTHON_TOOLS := .tools/python
PYTHON_SOURCES := examples/humaneval/score.py examples/datasets internal/runner/guestsession/interpreter.py internal/guest/warm/python internal/judge/harness

# Several packages start real servers and sandboxes, so few run at once.
# "make lint" runs go vet, so the tests need not.
TEST_FLAGS ?= -p 2 -timeout 20m -vet=off
PACKAGES ?= ./...
# The race detector would double the time of "make test", so there it gets only the concurrent packages that compile quickly.
RACE_PACKAGES ?= ./internal/warmpool ./internal/worker/slots ./internal/session/liveapi ./internal/egress ./internal/dispatcher/replybudget
BENCH_FLAGS ?=
SEED ?= 1
JOBS ?= 20000
FAULTS ?= 200

# sudo drops the usual home of Go from PATH.
export PATH := $(PATH):/usr/local/go/bin

.PHONY: build setup setup-tests demo test test-unit test-go test-race test-python python-tools test-toolchains chaos soak lint tools bench clean
.PHONY: dist test-dist test-deployments test-cgroup2 test-mcp s3-server
.NOTPARALLEL:

build:
	CGO_ENABLED=0 go build -o bin/ ./cmd/sandq-guest
	go build -o bin/ ./cmd/sandq ./cmd/dispatcher ./cmd/worker

setup:
	@scripts/setup.sh

setup-tests: s3-server
	@scripts/setup.sh --tests

s3-server:
	@scripts/s3-server.sh "$(CURDIR)/.tools/s3"

demo: setup build
	bin/sandq dev -- bin/sandq run -- python3 -c 'print("Hello from a sandbox:", 6 * 7)'

test: test-go test-race test-python test-mcp

# Every package that has tests, unless it has a file named needs_root_test.go. Of the
# servers, they need only redis-server and SeaweedFS. -short gives property tests fewer rounds.
# Many of these tests wait more than they compute, so more packages run at once than usual.
test-unit: s3-server
	@packages=$$(go list -f '{{.ImportPath}} {{.TestGoFiles}} {{.XTestGoFiles}}' $(PACKAGES)) && \
	go test -short -count=1 -p 6 -vet=off $$(echo "$$packages" | awk '/_test\.go/ && !/needs_root_test\.go/ { print $$1 }')

# Tests build and run programs that Go's test cache cannot see, hence -count=1.
# The images come first, so that no test spends its time on building one.
test-go: setup-tests
	go run ./test/image default polyglot
	go test -count=1 $(TEST_FLAGS) $(PACKAGES)

test-race: setup-tests
	go test -race -count=1 $(TEST_FLAGS) $(RACE_PACKAGES)

test-python: setup-tests build python-tools
	scripts/test-python.sh $(PYTHON_TOOLS)

test-mcp: setup-tests build
	npm ci --prefix test/mcp --ignore-scripts --no-audit --no-fund
	scripts/with-stack.sh test/mcp/sandq.yaml node test/mcp/mcp.test.js

test-toolchains: setup-tests
	go test -count=1 -timeout 30m -tags toolchains -run Toolchains ./test/e2e

test-cgroup2: setup-tests
	test/cgroup2/run.sh internal/runner . test/e2e 'Session|Lifetime|Limits|Snapshot|Signals|PythonTimeout'

test-dist: setup-tests
	go test -count=1 -timeout 30m -tags dist -run Installed ./test/deployments

test-deployments:
	go test -count=1 -tags deployments -run Tool ./test/deployments

dist:
	scripts/dist.sh $(PLATFORMS)

chaos: setup-tests
	go test -count=1 -timeout 0 -v -run '^TestPromisesHoldThroughChaos$$' ./test/chaos \
		-seed $(SEED) -jobs $(JOBS) -faults $(FAULTS) -expiry 6s -slow

soak: setup-tests
	go test -count=1 -timeout 0 -v ./test/soak -full

lint: tools
	go vet ./...
	GOGC=300 $(GOLANGCI) run ./...
	GOOS=darwin GOARCH=arm64 go build -o /dev/null ./cmd/sandq
	$(PYTHON_TOOLS)/bin/ruff check --no-cache $(PYTHON_SOURCES) sdk/python examples/pipeline examples/kattis
	$(PYTHON_TOOLS)/bin/mypy --strict --cache-dir /dev/null --config-file sdk/python/pyproject.toml sdk/python/src examples/pipeline examples/kattis
	$(PYTHON_TOOLS)/bin/mypy --strict --cache-dir /dev/null $(PYTHON_SOURCES)

tools: $(GOLANGCI) python-tools

python-tools:
	@scripts/python-tools.sh "$(CURDIR)/$(PYTHON_TOOLS)"

$(GOLANGCI):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

bench: setup build
	go run ./bench $(BENCH_FLAGS)

clean:
	rm -rf bin dist .tools
