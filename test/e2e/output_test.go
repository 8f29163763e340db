//go:build linux

package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// seq returns what the command of that name prints.
func seq(last int) string {
	var text strings.Builder
	for i := range last {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

func TestOutputIsByteExactStreamedAndStored(t *testing.T) {
	s := shared(t)
	for script, want := range map[string]string{
		`printf 'x\n\ny\r\nz'`:                        "x\n\ny\r\nz",
		`printf 'a\377\000b'`:                         "a\xff\x00b",
		`printf '\n\nevent: result\ndata: {}\n'`:      "\n\nevent: result\ndata: {}\n",
		`printf '\342\202'; sleep 0.1; printf '\254'`: "€",
		`printf '%300000s'`:                           strings.Repeat(" ", 300_000),
		`printf '€%.0s' {1..100000}`:                  strings.Repeat("€", 100_000),
		`seq 200000`:                                  seq(200000),
	} {
		request := shell("f() { " + script + "; }; f; f >&2")
		request.Limits.OutputBytes = 2 << 20
		id := s.submit(t, request)
		s.subscribe(t, id).expect(t, api.StatusSucceeded, want, want)
		job := s.wait(t, id)
		expect(t, job, api.StatusSucceeded, want)
		if string(job.RawStderr()) != want || (job.StdoutBase64 == nil) != utf8.ValidString(want) || job.StdoutTruncated || job.OutputLost {
			t.Errorf("%s: got %+v", script, job.JobInfo)
		}
	}
}

func TestOutputLimitCutsEachStreamAtTheByte(t *testing.T) {
	s := shared(t)
	for _, c := range []struct {
		limit int64
		keep  api.Keep
		want  string
	}{{10, "", "0123456789"}, {9, "", "012345678"}, {10, api.KeepEnds, "0123456789"}, {5, api.KeepEnds, "01289"}} {
		request := shell("printf 0123456789; printf e >&2")
		request.Limits.OutputBytes, request.Keep = c.limit, c.keep
		job := s.run(t, request)
		expect(t, job, api.StatusSucceeded, c.want)
		if job.StdoutTruncated != (c.limit < 10) || job.StderrTruncated || job.Stderr != "e" {
			t.Errorf("%+v: got %+v", c, job)
		}
	}
}

// allocated returns how many bytes this process, with its dispatcher, worker and
// NATS server, allocates during a call. Nothing can be held without being
// allocated, so unlike a sample of the heap it cannot miss a peak.
func allocated(during func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	during()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestFloodOfOutputIsCutAndNeverHeld(t *testing.T) {
	const flood, limit = 200_000_000, 64 << 10
	s := shared(t)
	for _, keep := range []api.Keep{api.KeepHead, api.KeepEnds} {
		request := shell(fmt.Sprintf("yes | head -c %d; echo end >&2; exit 4", flood))
		request.Limits.OutputBytes, request.Keep = limit, keep
		var job *api.Job
		cost := allocated(func() { job = s.run(t, request) })
		expect(t, job, api.StatusFailed, strings.Repeat("y\n", limit/2))
		if *job.ExitCode != 4 || !job.StdoutTruncated || job.Stderr != "end\n" || job.StderrTruncated || job.OutputLost {
			t.Errorf("got %+v", job.JobInfo)
		}
		t.Logf("keep %s: %d bytes allocated", keep, cost)
		if cost > flood/4 {
			t.Errorf("%d bytes of output cost %d bytes of allocations", flood, cost)
		}
	}
}

func TestPromptStalledAndLateSubscribersAllGetEveryByte(t *testing.T) {
	s := shared(t)
	// Escaped, these 3 MB are more than the sockets' buffers hold.
	request := shell(`head -c 3000000 /dev/zero | tr '\0' '"'`)
	request.Limits.OutputBytes = 4 << 20
	want := strings.Repeat(`"`, 3_000_000)

	free := s.occupy(t)
	id := s.submit(t, request)
	prompt, stalled := s.subscribe(t, id), s.subscribe(t, id)
	free()
	prompt.expect(t, api.StatusSucceeded, want, "")
	s.subscribe(t, id).expect(t, api.StatusSucceeded, want, "")
	stalled.expect(t, api.StatusSucceeded, want, "")
}

// occupy takes every slot, so that jobs stay queued until free is called.
func (s *stack) occupy(t *testing.T) (free func()) {
	t.Helper()
	id := s.start(t, api.JobRequest{Argv: []string{"sleep", "777"}, Limits: api.Limits{CPUs: slots}})
	return func() {
		_, err := s.Cancel(t.Context(), id)
		testenv.Must(t, err)
	}
}
