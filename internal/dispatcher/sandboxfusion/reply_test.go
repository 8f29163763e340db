package sandboxfusion

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/template"
)

// named gives each blob its name as its content.
type named struct{ *ledger }

func (named) ReadBlob(_ context.Context, digest string) ([]byte, error) { return []byte(digest), nil }

func TestFetchedFilesMayHave32MiBTogether(t *testing.T) {
	const limit = 32 << 20
	for _, c := range []struct {
		a, b             int64
		fetched, omitted string
	}{
		{limit, 0, "a b", ""},
		{limit - 1, 1, "a b", ""},
		{limit, 1, "a", `"b" would take files above 32 MiB: get it as the blob second`},
		{limit + 1, 1, "b", `"a" would take files above 32 MiB: get it as the blob first`},
	} {
		run := Run{Jobs: named{}, Template: new(template.Template), Request: &RunCodeRequest{FetchFiles: []string{"a", "b"}}}
		job := &api.Job{JobInfo: api.JobInfo{Status: api.StatusSucceeded}}
		job.Outputs = map[string]api.Artifact{"a": {Blob: "first", Size: &c.a}, "b": {Blob: "second", Size: &c.b}}
		reply := run.reply(t.Context(), job)
		if got := strings.Join(slices.Sorted(maps.Keys(reply.Files)), " "); got != c.fetched || reply.Message != c.omitted || (reply.Status == success) != (c.omitted == "") {
			t.Errorf("%d and %d bytes: got %s with %q and the message %q", c.a, c.b, reply.Status, got, reply.Message)
		}
	}
}

func TestMemoryIsReservedForAllThatCanBeFetched(t *testing.T) {
	sized := func(size int64) api.Artifact { return api.Artifact{Size: &size} }
	outputs := map[string]api.Artifact{
		"a": sized(5), "half": sized(maxFetchBytes / 2), "huge": sized(maxFetchBytes + 1), "failed": {Error: api.NewError(api.CodeFileNotFound, "")},
	}
	for _, c := range []struct {
		names []string
		want  int64
	}{
		{[]string{"a", "./a", "absent", "failed", "huge"}, 10},
		{[]string{"half", "./half", "a"}, maxFetchBytes},
	} {
		if got := fetchBytes(c.names, outputs); got != c.want {
			t.Errorf("%v: got %d, want %d", c.names, got, c.want)
		}
	}
}
