package site

import (
	"fmt"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/perch-delivery/perch/web/internal/cluster"
	"github.com/perch-delivery/perch/web/internal/view"
)

// maxSearch has room for the longest namespace and name.
const maxSearch = 320

// filter narrows a list to one namespace, or to what a search finds, or both.
type filter struct {
	Namespace string
	// Text is the search as it was typed.
	Text string
}

func filterOf(v visit) (filter, error) {
	f := filter{Namespace: strings.ToLower(strings.TrimSpace(v.FormValue("namespace"))), Text: strings.TrimSpace(v.FormValue("q"))}
	switch {
	case f.Namespace != "" && !isNamespace(f.Namespace):
		return filter{}, refusal{fmt.Errorf("%q is not a namespace name: use only letters, digits and hyphens", f.Namespace)}
	case len(f.Text) > maxSearch:
		return filter{}, refusal{fmt.Errorf("the search is longer than %d bytes: type a part of a name or of a namespace", maxSearch)}
	}
	return f, nil
}

func isNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

func (f filter) search() view.Search { return view.SearchFor(f.Text) }

func (f filter) scope() cluster.Scope {
	scope := cluster.Scope{Namespace: f.Namespace}
	if words := f.search(); len(words) > 0 && isNamespace(words[0]) {
		scope.Guess = words[0]
	}
	return scope
}

// on is the address of a list with this filter.
func (f filter) on(path string) string {
	query := url.Values{}
	for name, value := range map[string]string{"namespace": f.Namespace, "q": f.Text} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return (&url.URL{Path: path, RawQuery: query.Encode()}).String()
}
