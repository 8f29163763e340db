package auth_test

import (
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/auth"
)

const secret = "0123456789abcdef"

func TestOnlyTheExactTokenNamesItsTenant(t *testing.T) {
	tokens, err := auth.NewTokens(map[string]string{"a": secret, "b": secret + "b"})
	if err != nil {
		t.Fatal(err)
	}
	for token, want := range map[string]string{secret: "a", secret + "b": "b", "": "", secret[1:]: "", strings.ToUpper(secret): ""} {
		if got, known := tokens.Identify(token); got.Tenant != want || known != (want != "") {
			t.Errorf("%q: got %+v, %v; want %q", token, got, known, want)
		}
	}
}

func TestBadTokensAreRefusedWithoutBeingShown(t *testing.T) {
	for _, c := range []struct {
		tokens map[string]string
		want   string
	}{
		{map[string]string{"a": secret[:15]}, "at least 16"},
		{map[string]string{"a": secret + "\n"}, "without spaces"},
		{map[string]string{"a": secret + "é"}, "ASCII"},
		{map[string]string{"a.*": secret}, `"a.*" needs a name`},
		{map[string]string{"a": secret, "b": secret}, "the same token"},
	} {
		if _, err := auth.NewTokens(c.tokens); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), secret[:15]) {
			t.Errorf("%v: got %v, want %q", c.tokens, err, c.want)
		}
	}
}
