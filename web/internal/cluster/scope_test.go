package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/perch-delivery/perch/config"
)

// rights are the namespaces that a person may read, where "" is all of them.
type rights []string

func (r *rights) read(namespace string) ([]string, error) {
	if !slices.Contains(*r, namespace) && !slices.Contains(*r, "") {
		return nil, apierrors.NewForbidden(config.GroupVersion.WithResource("rolloutruns").GroupResource(), "", errors.New("no role"))
	}
	return []string{cmp.Or(namespace, "all")}, nil
}

func TestAListFollowsThePersonsRights(t *testing.T) {
	v := &Viewer{rights: cache.NewLRUExpireCache(8), known: cache.NewLRUExpireCache(64)}
	for _, c := range []struct {
		name string
		// found is what the last search for readable namespaces gave.
		found, rights rights
		scope         Scope
		want          string
	}{
		{"everywhere", nil, rights{""}, Scope{}, "[all] false <nil>"},
		{"one namespace of all", nil, rights{""}, Scope{Namespace: "shop"}, "[shop] false <nil>"},
		{"a namespace that is refused", nil, rights{"shop"}, Scope{Namespace: "bank"}, "[] true forbidden"},
		{"a namespace that cannot be found", nil, rights{"shop"}, Scope{}, "[] true <nil>"},
		{"until it is typed", nil, rights{"shop"}, Scope{Guess: "shop"}, "[shop] true <nil>"},
		{"and from then on", rights{"bank"}, rights{"shop", "bank"}, Scope{Guess: "pay"}, "[bank shop] true <nil>"},
		{"rights that are lost", rights{"bank"}, nil, Scope{}, "[] true <nil>"},
		{"come back before the next search", nil, rights{"shop", "bank"}, Scope{}, "[bank shop] true <nil>"},
		{"as does the right to read all", nil, rights{""}, Scope{}, "[all] false <nil>"},
	} {
		v.rights.Add(place{kind: runKind}, []string(c.found), time.Hour)
		items, partial, err := listIn(t.Context(), v, runKind, c.scope, c.rights.read)
		if apierrors.IsForbidden(err) {
			err = errors.New("forbidden")
		}
		if got := fmt.Sprint(items, partial, err); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
