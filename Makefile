CONTROLLER_GEN := go tool -modfile=tools/go.mod controller-gen

.PHONY: build test test-full lint demo lab soak bench-rollback generate

build:
	go build -o bin/perch ./cmd/perch

# UNITS are the packages whose tests start no cluster. Vetting is lint's job.
UNITS = $$(go list ./... | grep -v -E '/e2e(/lab)?$$')
GO_TEST := go test -vet=off

# With -short, the slow scenarios are skipped.
test:
	$(GO_TEST) $(UNITS)
	$(GO_TEST) -count 1 -timeout 30m -short ./e2e

# Each of these packages starts clusters, so they run one after the other.
test-full: test-race debian-programs
	$(GO_TEST) -count 1 -timeout 90m -p 1 -tags alertmanager,browser ./e2e/lab ./e2e

# The race detector needs its own build of every dependency, and a C compiler.
.PHONY: test-race
test-race:
	$(GO_TEST) -race -short -timeout 30m $(UNITS)

# conda-forge has neither of these programs.
.PHONY: debian-programs
debian-programs:
	command -v prometheus-alertmanager && command -v "$${CHROMIUM:-chromium}" || { \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); $$sudo apt-get update -qq && \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends prometheus-alertmanager chromium; }

# The linter caches findings by a file's contents but with its path, so two checkouts must not share a cache.
lint: export GOLANGCI_LINT_CACHE = $(shell go env GOCACHE)/lint$(CURDIR)
lint:
	go vet -tags alertmanager,browser,soak ./...
	linter=$$(go run ./e2e/lab/cmd/program golangci-lint) && GOGC=200 "$$linter" run --timeout 30m ./... && cd tools && go vet ./... && "$$linter" run ./...

demo:
	go run ./e2e/demo

.PHONY: demo-fleet lab-fleet
demo-fleet:
	go run ./e2e/demo/fleet

lab-fleet:
	go run ./e2e/demo/fleet -stay

# LAB takes the demo's flags, such as -delivery=false.
lab:
	go run ./e2e/demo -stay $(LAB)

HISTORIES ?= 1000000
GROUP_HISTORIES ?= 100000
SHAPE_HISTORIES ?= 100000
LIGHT_GROUP_HISTORIES ?= 1000000

soak: soak-simulation soak-lab

.PHONY: soak-simulation
soak-simulation:
	go test -count 1 -timeout 0 -v ./delivery/internal/pipeline -run Histories -histories $(HISTORIES)
	go test -tags soak -count 1 -timeout 0 -v ./rollout/internal/simulation/groups -run 'PlantedBugs|Histories' -histories $(LIGHT_GROUP_HISTORIES) -keep-going
	go test -tags soak -count 1 -timeout 0 -v ./rollout/internal/simulation -run 'PlantedBugs|Histories|Shapes|Rehearsals' -histories $(HISTORIES) -group-histories $(GROUP_HISTORIES) -shape-histories $(SHAPE_HISTORIES) -keep-going

FUZZTIME ?= 20s
FUZZ ?= $(shell git grep -l '^func Fuzz' -- '*_test.go' | xargs -n 1 dirname | sort -u)

# Only Perch's own code guides the fuzzer: `go test -fuzz` would build all of Kubernetes' libraries again.
.PHONY: fuzz
fuzz:
	failed=; for dir in $(FUZZ); do \
		go test -c -vet=off -gcflags="$$(go list -m)/...=-d=libfuzzer" -o bin/fuzz.test ./$$dir || exit; \
		for target in $$(cd $$dir && "$(CURDIR)/bin/fuzz.test" -test.list '^Fuzz'); do \
			echo "$$dir: $$target"; \
			(cd $$dir && "$(CURDIR)/bin/fuzz.test" -test.run '^$$' -test.fuzz "^$$target$$" -test.fuzztime $(FUZZTIME) -test.fuzzminimizetime 2s \
				-test.fuzzcachedir "$$(go env GOCACHE)/fuzz/perch/$$dir") || failed="$$failed $$target"; \
		done; \
	done; test -z "$$failed" || { echo "failed:$$failed"; exit 1; }

# SOAK takes the test's flags, such as -seed 2 -releases 40 -faults Prometheus.
.PHONY: soak-lab
soak-lab:
	$(GO_TEST) -tags soak -count 1 -timeout 0 -v ./e2e -run '^TestSoak$$' $(SOAK)

# The first run builds Prometheus 3.
.PHONY: compat
compat:
	PERCH_LAB_PROMETHEUS=3 $(GO_TEST) -count 1 -timeout 30m ./metrics ./rollout/judge ./cmd/perch
	$(GO_TEST) -tags soak -count 1 -timeout 30m -v ./e2e -run 'NativeHistograms'
	PERCH_LAB_PROMETHEUS=3 PERCH_LAB_KUBERNETES=1.33.4 $(GO_TEST) -count 1 -timeout 90m -skip DataRace ./e2e

# ROLLBACK takes the benchmark's flags and trials, such as -scrape 60s broken-indirect.
bench-rollback:
	go run ./e2e/bench/rollback $(ROLLBACK)

# The peers listen on every address, so they run in a network namespace. Nothing can be downloaded there.
.PHONY: bench-peers
bench-peers:
	go run ./e2e/lab/cmd/program etcd >/dev/null
	go build -o bin/ ./cmd/perch ./e2e/bench/peers
	unshare --map-root-user --net sh -c 'ip link set lo up && exec bin/peers $(PEERS)'

# SCALE takes the benchmark's flags, such as -policies 100 -part idle.
.PHONY: bench-scale
bench-scale:
	go run ./e2e/bench/scale $(SCALE)

# FLEET takes the benchmark's flags, such as -agents 100.
.PHONY: bench-fleet
bench-fleet:
	go run ./e2e/bench/fleet $(FLEET)

# AGENT takes the benchmark's flags, such as -idle 2m.
.PHONY: bench-agent
bench-agent:
	go run ./e2e/bench/agent $(AGENT)

.PHONY: bench-delivery
bench-delivery:
	go run ./e2e/bench/delivery $(DELIVERY)

generate:
	$(CONTROLLER_GEN) object crd:allowDangerousTypes=true paths=./config/... output:crd:dir=deploy/chart/crds
	go run ./deploy/apidoc docs/api.md

.PHONY: bench-analysis
bench-analysis:
	go run ./e2e/bench/analysis -docs docs

# dist writes DIST/OS-ARCH/perch for each of PLATFORMS, for Linux an image archive beside it, and the chart as DIST/perch-VERSION.tgz.
DIST ?= dist
PLATFORMS ?= $(sort $(shell go env GOOS)/$(shell go env GOARCH) linux/$(shell go env GOARCH))
VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
CHART_VERSION = $(shell sed -n 's/^version: //p' deploy/chart/Chart.yaml)
# The image has no C library.
DIST_BUILD ?= CGO_ENABLED=0 go build -trimpath

.PHONY: dist
dist:
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; dir="$(abspath $(DIST))/$$os-$$arch"; exe=$$(GOOS=$$os go env GOEXE); \
		GOOS=$$os GOARCH=$$arch $(DIST_BUILD) -ldflags='-s -w' -o "$$dir/perch$$exe" ./cmd/perch; \
		for name in kubectl-perch kubectl_complete-perch; do ln -sf perch$$exe "$$dir/$$name$$exe"; done; \
		if [ $$os = linux ]; then go -C tools run ./image -binary "$$dir/perch" -arch $$arch -version $(VERSION) -o "$$dir/perch-image.tar"; fi; \
	done
	go -C tools run ./chart -dir ../deploy/chart -name perch -o "$(abspath $(DIST))/perch-$(CHART_VERSION).tgz"

# These three run one part of test-full each.
.PHONY: test-upgrade test-alertmanager test-browser
test-upgrade:
	$(GO_TEST) -count 1 -timeout 30m -v -run '^TestAnUpgradeKeeps' ./e2e

test-alertmanager: debian-programs
	$(GO_TEST) -tags alertmanager -count 1 -run '^TestAlertmanager' ./e2e

test-browser: debian-programs
	$(GO_TEST) -tags browser -count 1 -timeout 30m -run '^TestDashboard$$' ./e2e
