package delivery
import (
_ "helm.sh/helm/v4/pkg/action"
_ "helm.sh/helm/v4/pkg/chart/loader"
_ "github.com/fluxcd/pkg/ssa"
_ "github.com/fluxcd/pkg/ssa/jsondiff"
_ "github.com/fluxcd/pkg/ssa/normalize"
_ "sigs.k8s.io/kustomize/api/krusty"
_ "github.com/go-git/go-git/v5"
_ "oras.land/oras-go/v2"
_ "oras.land/oras-go/v2/registry/remote"
_ "filippo.io/age"
_ "filippo.io/age/armor"
_ "github.com/Masterminds/semver/v3"
)
