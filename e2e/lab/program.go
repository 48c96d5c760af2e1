package lab

import (
	"context"

	"github.com/perch-delivery/perch/e2e/lab/internal/programs"
)

// Program returns the path of a pinned program: etcd, kube-apiserver, kube-controller-manager, kubectl, traefik,
// prometheus, helm, helm3, sops, gpg, vault, sshd, ssh-keygen, cosign, tofu or golangci-lint. The first call installs it from
// conda-forge into the user's cache directory, or into PERCH_LAB_CACHE. Several processes may call it at once.
// It builds kustomize-controller, helm-controller, traefik38 and instrumented from source, and takes victoria-metrics from Debian.
//
// PERCH_LAB_KUBERNETES chooses another of conda-forge's versions of the API server and the controller manager, and
// PERCH_LAB_PROMETHEUS=3 a Prometheus 3 that is built from source.
func Program(ctx context.Context, name string) (string, error) {
	return programs.Path(ctx, name)
}
