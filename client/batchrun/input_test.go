package batchrun

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheDigestFollowsTheMeaningOfRowsAndDefaults(t *testing.T) {
	digest := func(file string, defaults api.BatchDefaults) string {
		in, err := readInput("f", strings.NewReader(file), defaults, nil, func(Event) {})
		check(t, err)
		check(t, in.spool.Close())
		return in.digest
	}
	const first, second = `{"limits":{"memory_mb":64},"shell":"é"}`, `{"argv":["b"],"env":{"A":"1","B":"2"}}`
	// Stored states hold this digest, so its recipe is spelled out here.
	want := fmt.Sprintf("%x", sha256.Sum256([]byte("{}\n1 "+first+"\n2 "+second)))
	respelled := `{ "shell": "\u00e9", "stdin": null, "labels": {}, "limits": {"memory_mb": 64.0} }`
	for file, same := range map[string]bool{
		first + "\n" + second: true,
		"\uFEFF" + respelled + "\r\n" + `{"env":{"B":"2","A":"1"},"argv":["b"]}` + "\r\n\r\n": true,
		"[\n" + first + ",\n" + second + "]":                                                  true,
		second + "\n" + first:                                                                 false,
		first + "\n\n" + second:                                                               false,
		first + "\n" + strings.Replace(second, "2", "3", 1):                                   false,
	} {
		if got := digest(file, api.BatchDefaults{}); (got == want) != same {
			t.Errorf("%q: is the same batch: %v, want %v", file, got == want, same)
		}
	}
	if digest(first+"\n"+second, api.BatchDefaults{Limits: api.Limits{TimeoutS: 1}}) == want {
		t.Error("other defaults give the same batch")
	}
}
