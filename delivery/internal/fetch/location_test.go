package fetch

import (
	"errors"
	"strings"
	"testing"

	"github.com/perch-delivery/perch/config"
)

func TestPatterns(t *testing.T) {
	client := Client{Allowed: []string{
		"https://git.example.com/shop/*", "https://*.corp.example/**", "ssh://git@git.example.com/shop/**", "oci://registry.example.com/shop/app-*",
		"https://ports.example.com:*/a", "https://[::1]:8443/a.git",
	}}
	check(t, CheckPatterns(client.Allowed))
	for url, want := range map[string]bool{
		"https://git.example.com/shop/app":                  true,
		"HTTPS://Git.Example.com.:0443/shop/app.git/":       true,
		"https://git.example.com/shop/My%20App":             true,
		"https://eu.corp.example/a/b/c":                     true,
		"git@git.example.com:shop/app.git":                  true,
		"ssh://git@git.example.com:22/shop/a/b":             true,
		"oci://registry.example.com/shop/app-web":           true,
		"https://ports.example.com:8443/a":                  true,
		"https://ports.example.com/a":                       true,
		"https://[::1]:8443/a":                              true,
		"https://git.example.com/shop/a/b":                  false,
		"https://git.example.com/shop":                      false,
		"https://git.example.com/shopping/app":              false,
		"https://git.example.com/SHOP/app":                  false,
		"http://git.example.com/shop/app":                   false,
		"https://git.example.com:8443/shop/app":             false,
		"https://git.example.com.other.example/shop/app":    false,
		"https://git.example.com@other.example/shop/app":    false,
		"https://other.example/git.example.com/shop/app":    false,
		"https://other.example#.corp.example/a":             false,
		"https://other.example?.corp.example/a":             false,
		`https://other.example\.corp.example/a`:             false,
		"https://a.b.corp.example/a":                        false,
		"https://git.example.com/shop/..":                   false,
		"https://git.example.com/shop/%2e%2e":               false,
		"https://git.example.com/shop/..%2Fbank%2Fapp":      false,
		"https://git.example.com/shop/%252e%252e":           false,
		"https://git.example.com/shop/..;":                  false,
		"https://git.example.com/shop/*":                    false,
		"https://git.example.com/shop/app?x=/":              false,
		"https://git.example.com/shop/app\n":                false,
		"git@git.example.com:shop/../bank/app":              false,
		"git@git.example.com:shop/a'b":                      false,
		"git@git.example.com:shop":                          false,
		"root@git.example.com:shop/app":                     false,
		"git://git.example.com/shop/app":                    false,
		"oci://registry.example.com/shop/other":             false,
		"oci://registry.example.com/shop/app-web/../../etc": false,
	} {
		l, err := parseLocation(url)
		if err == nil {
			err = client.allow(l)
		}
		if (err == nil) != want {
			t.Errorf("%q: got %v", url, err)
		}
	}
	for _, pattern := range []string{"", "*", "git.example.com/*", "https://git.example.com", "https://**/a", "https://a/**/b", "https://a/b**", "https://u:hunter2@a/b", "https://a/[b]"} {
		if err := CheckPatterns([]string{pattern}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the pattern %q: got %v", pattern, err)
		}
	}
}

func TestPatternsCoverEveryCall(t *testing.T) {
	t.Parallel()
	server, repo := newRepo(t)
	id, digest := must(repo.Commit("First", "", nil)), "sha256:"+strings.Repeat("0", 64)
	name := strings.TrimPrefix(repo.URL, "https://")
	client, secrets := Client{Allowed: []string{repo.URL + "/other"}}, holding(server.Secret())
	_, err := client.NewestTag(t.Context(), config.FollowedImage{Name: name, Semver: "*"}, secrets)
	failures := []error{err}
	for ref, sources := range map[string][]config.Source{
		id:     {gitSource(repo.URL), {Git: &config.GitSource{URL: repo.URL, Commit: id}}},
		digest: {{OCI: &config.OCISource{URL: "oci://" + name}}, {OCI: &config.OCISource{URL: "oci://" + name, Digest: digest}}},
	} {
		for _, source := range sources {
			_, resolving := client.Resolve(t.Context(), source, secrets)
			_, fetching := client.Fetch(t.Context(), source, Ref{ID: ref}, secrets)
			failures = append(failures, resolving, fetching)
		}
	}
	for i, err := range failures {
		if !errors.Is(err, ErrNotAllowed) {
			t.Errorf("call %d: got %v", i, err)
		}
	}
}

func TestFullImageName(t *testing.T) {
	for name, want := range map[string]string{
		"nginx": "docker.io/library/nginx", "shop/web": "docker.io/shop/web", "index.docker.io/nginx": "docker.io/library/nginx",
		"localhost/web": "localhost/web", "registry:5000/web": "registry:5000/web", "registry.example.com/a/b": "registry.example.com/a/b",
	} {
		if got := FullImageName(name); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestHighest(t *testing.T) {
	tags := []string{"latest", "20240101", "3", "1.99", "1.2.0", "v1.10.0", "1.9.0", "1.11.0-rc.1", "2.0.0_build.7", "v0.1.0", "0.1.0"}
	for within, want := range map[string]string{"1.x": "v1.10.0", "*": "2.0.0_build.7", "~1.11.0-0": "1.11.0-rc.1", ">=1.2.0 <1.10.0": "1.9.0", "0.x": "v0.1.0", "3.x": ""} {
		if got, _ := highest(tags, within); got != want {
			t.Errorf("%s: got %q, want %q", within, got, want)
		}
	}
}
