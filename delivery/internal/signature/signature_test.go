package signature

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"testing"
)

func TestVerify(t *testing.T) {
	// RFC 4231, test case 2.
	const token, body, sum = "Jefe", "what do ya want for nothing?", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
	unkeyed := hmac.New(sha256.New, nil)
	unkeyed.Write([]byte(body))
	for name, c := range map[string]struct {
		header, value, body, token string
		want                       bool
	}{
		"GitHub":                  {"X-Hub-Signature-256", "sha256=" + sum, body, token, true},
		"Bitbucket":               {"X-Hub-Signature", "sha256=" + sum, body, token, true},
		"Gitea":                   {"X-Gitea-Signature", sum, body, token, true},
		"Forgejo":                 {"X-Forgejo-Signature", sum, body, token, true},
		"GitLab":                  {"X-Gitlab-Token", token, "any", token, true},
		"a token made with echo":  {"X-Gitea-Signature", sum, body, token + "\n", true},
		"another body":            {"X-Gitea-Signature", sum, body + "!", token, false},
		"another token":           {"X-Gitea-Signature", sum, body, "jefe", false},
		"half a signature":        {"X-Gitea-Signature", sum[:32], body, token, false},
		"another algorithm":       {"X-Hub-Signature", "sha1=" + sum, body, token, false},
		"part of GitLab's token":  {"X-Gitlab-Token", "Jef", body, token, false},
		"no header":               {"Accept", "*/*", body, token, false},
		"an empty token, carried": {"X-Gitlab-Token", "", body, "", false},
		"an empty token, signed":  {"X-Gitea-Signature", hex.EncodeToString(unkeyed.Sum(nil)), body, "\n", false},
	} {
		if got := Verify(http.Header{c.header: {c.value}}, []byte(c.body), []byte(c.token)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
