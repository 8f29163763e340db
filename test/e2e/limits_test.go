//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func statesLimit(t *testing.T, e *api.Error, code api.Code, limit int) {
	t.Helper()
	if e == nil || e.Code != code || e.Details.Limit != float64(limit) || !strings.Contains(e.Message, strconv.Itoa(limit)) {
		t.Errorf("got %+v, want %s with the limit %d", e, code, limit)
	}
}

func TestExpectedBlobMayHave64MiB(t *testing.T) {
	const limit = 64 << 20
	s := shared(t)
	run := func(size int) *api.Job {
		blob, err := s.UploadBlob(t.Context(), bytes.NewReader(bytes.Repeat([]byte("x"), size)), int64(size))
		testenv.Must(t, err)
		request := shell("echo y")
		request.Cases = []api.Case{{ExpectedBlob: blob.Digest}}
		return s.run(t, request)
	}
	if job := run(limit); job.Error != nil || len(job.Cases) != 1 || job.Cases[0].Stdout != "y\n" {
		t.Errorf("at the limit: %s, %v, %+v", job.Status, job.Error, job.Cases)
	}
	job := run(limit + 1)
	statesLimit(t, job.Error, api.CodeLimitExceeded, limit)
	if job.Status != api.StatusError || len(job.Cases) != 0 {
		t.Errorf("past the limit: %s, %+v", job.Status, job.Cases)
	}
}

func TestOutputThatPassesOneGiBTogetherIsLeftOut(t *testing.T) {
	request := shell("printf x > a; truncate -s 1G b; printf y > c")
	request.Outputs = []string{"a", "b", "c"}
	job := shared(t).run(t, request)
	expect(t, job, api.StatusSucceeded, "")
	statesLimit(t, job.Outputs["b"].Error, api.CodeFileTooLarge, 1<<30)
	if job.Outputs["a"].Blob != api.Digest([]byte("x")) || job.Outputs["c"].Blob != api.Digest([]byte("y")) {
		t.Errorf("got %+v", job.Outputs)
	}
}

func TestFleetHasRoomForAThousandImports(t *testing.T) {
	const limit, key = 1000, "sandq:imports"
	s := private(t, "templates: {}")
	options, err := redis.ParseURL(s.dev.RedisURL)
	testenv.Must(t, err)
	ledger := redis.NewClient(options)
	defer ledger.Close()
	archive, err := os.ReadFile(testenv.DockerTarball(t, testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: "/a"})))
	testenv.Must(t, err)
	put := func(name string) reply { return s.call(t, "PUT /v1/images/"+name, string(archive)) }

	record, err := ledger.HGet(t.Context(), key, decode[api.Image](t, put("first")).Name).Result()
	testenv.Must(t, err)
	copies := map[string]any{}
	for i := range limit - 2 {
		copies[fmt.Sprint("copy", i)] = record
	}
	testenv.Must(t, ledger.HSet(t.Context(), key, copies).Err())
	decode[api.Image](t, put("last"))
	statesLimit(t, new(put("extra").refusal(t, api.CodeLimitExceeded)), api.CodeLimitExceeded, limit)
	// The refusal comes before the archive is looked at.
	s.call(t, "PUT /v1/images/extra", "no archive").refusal(t, api.CodeLimitExceeded)
	decode[api.Image](t, put("last"))
	decode[api.Image](t, s.call(t, "DELETE /v1/images/first", ""))
	decode[api.Image](t, put("extra"))
}

func TestPythonResultMayHaveFourMiB(t *testing.T) {
	const limit = 4 << 20
	c := converse(t, "{}")
	for size, want := range map[int]int{limit: limit, limit + 1: 0} {
		job := c.prints(python(fmt.Sprintf("result = 'x' * (%d - 2)", size)), "")
		if len(job.Result) != want || strings.Contains(job.Stderr, strconv.Itoa(limit)) != (size > limit) {
			t.Errorf("of %d bytes came %d, and stderr %q", size, len(job.Result), job.Stderr)
		}
	}
}

// sizedFigures stands in for pyplot, whose PNGs cannot be given an exact size.
const sizedFigures = `import sys, types
sizes = {}
sys.modules['matplotlib.pyplot'] = types.SimpleNamespace(
    get_fignums=lambda: list(sizes), close=sizes.pop,
    figure=lambda n: types.SimpleNamespace(savefig=lambda file, format: file.write(bytes(sizes[n]))))`

func TestPythonFiguresMayHaveSixteenMiBOfBase64(t *testing.T) {
	const limit, half = 16 << 20, 6 << 20
	c := converse(t, "{}")
	c.prints(python(sizedFigures), "")
	for second, want := range map[int]int{half: 2, half + 1: 1} {
		job := c.prints(python(fmt.Sprintf("sizes.update({1: %d, 2: %d})", half, second)), "")
		if len(job.Figures) != want || strings.Contains(job.Stderr, strconv.Itoa(limit)) != (want == 1) {
			t.Errorf("with %d bytes in the second came %d figures, and stderr %q", second, len(job.Figures), job.Stderr)
		}
	}
}
