CONTROLLER_GEN := go tool -modfile=tools/go.mod controller-gen

.PHONY: generate

generate:
	$(CONTROLLER_GEN) object crd:allowDangerousTypes=true paths=./config/... output:crd:dir=deploy/chart/crds

.PHONY: bench-analysis
bench-analysis:
	go run ./e2e/bench/analysis -docs docs
