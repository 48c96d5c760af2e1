package signon

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestIdentify(t *testing.T) {
	prefixed := Config{UsernameClaim: "email", GroupsClaim: "groups", UsernamePrefix: "oidc:", GroupsPrefix: "oidc:"}
	bare := Config{UsernameClaim: "sub", GroupsClaim: "roles"}
	choosy := prefixed
	choosy.AllowedGroups = []string{"shop"}
	for _, c := range []struct {
		config       Config
		claims, want string
	}{
		{prefixed, `{"email": "a@example.com", "email_verified": true, "groups": ["shop", "ops"]}`, "oidc:a@example.com [oidc:shop oidc:ops]"},
		{prefixed, `{"email": "a@example.com", "groups": "shop"}`, "oidc:a@example.com [oidc:shop]"},
		{prefixed, `{"email": "a@example.com", "groups": null}`, "oidc:a@example.com []"},
		{prefixed, `{"email": "system:admin", "groups": ["system:masters"]}`, "oidc:system:admin [oidc:system:masters]"},
		{choosy, `{"email": "a@example.com", "groups": ["shop", "ops"]}`, "oidc:a@example.com [oidc:shop]"},
		{bare, `{"sub": "a", "email_verified": false, "roles": ["system:masters", " system:masters", "x\ny", "", "ops"]}`, "a [ops]"},
		{bare, `{"sub": "system:admin"}`, "does not act as"},
		{bare, `{"sub": "\tsystem:admin"}`, "does not act as"},
		{Config{UsernameClaim: "sub", UsernamePrefix: "sys"}, `{"sub": "tem:admin"}`, "does not act as"},
		{bare, `{"sub": ""}`, `no text in its claim "sub"`},
		{bare, `{"sub": 7}`, `no text in its claim "sub"`},
		{prefixed, `{"sub": "a"}`, `no text in its claim "email"`},
		{prefixed, `{"email": "a@example.com", "email_verified": false}`, "has not verified"},
		{prefixed, `{"email": "a@example.com", "groups": {"shop": true}}`, "--oidc-groups-claim"},
	} {
		var claims map[string]json.RawMessage
		if err := json.Unmarshal([]byte(c.claims), &claims); err != nil {
			t.Fatal(err)
		}
		who, err := c.config.identify(claims)
		if got := fmt.Sprint(who.name, " ", who.groups); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %s and error %v, want %s", c.claims, got, err, c.want)
		}
	}
}
