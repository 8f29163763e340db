//go:build linux

package fleet

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/codec"
)

const (
	actorPath = "/actor"
	// patience is far above what any call should take.
	patience = 150 * time.Second
)

// Job returns a job whose starts the witness counts. The command actor lists the
// steps. Any goroutine may call it.
func (f *Fleet) Job(steps ...string) api.JobRequest {
	id := fmt.Sprint(f.witness.prefix, f.jobs.Add(1)) // a process's name has room for 15 bytes
	return api.JobRequest{
		ID: id, Argv: append([]string{"./" + id}, steps...),
		Files: map[string]api.File{id: {Text: new("#!" + actorPath + "\n"), Mode: "0755"}},
	}
}

// Count returns what the step "count n" prints.
func Count(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

// Context returns a context that ends long after any call should have.
func (f *Fleet) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	f.onClose(cancel)
	return ctx
}

// Submit returns the id of the accepted job.
func (f *Fleet) Submit(job api.JobRequest) string {
	f.t.Helper()
	accepted, err := f.Client.Submit(f.Context(), job)
	f.must(err)
	return accepted.ID
}

// Get returns a job as it stands.
func (f *Fleet) Get(id string) *api.Job {
	f.t.Helper()
	job, err := f.Client.Get(f.Context(), id)
	f.must(err)
	return job
}

// Wait returns a job once it is final.
func (f *Fleet) Wait(id string) *api.Job {
	f.t.Helper()
	job, err := f.Client.Wait(f.Context(), id)
	f.must(err)
	return job
}

// Cancel asks for a job to be canceled.
func (f *Fleet) Cancel(id string) {
	f.t.Helper()
	_, err := f.Client.Cancel(f.Context(), id)
	f.must(err)
}

// Starts returns how often the kernel has executed a job's program.
func (f *Fleet) Starts(id string) int {
	f.t.Helper()
	pids, err := f.witness.pids(id)
	f.must(err)
	return len(pids)
}

// Alive reports whether any start of a job still has its process.
func (f *Fleet) Alive(id string) bool {
	f.t.Helper()
	pids, err := f.witness.pids(id)
	f.must(err)
	for _, pid := range pids {
		if inspect(pid).name == id {
			return true
		}
	}
	return false
}

// AwaitHold waits until the latest start of a job is at a step "hold", and returns its process id.
func (f *Fleet) AwaitHold(id string) (pid int) {
	f.t.Helper()
	f.Eventually("job "+id+" holds", func() bool {
		pids, err := f.witness.pids(id)
		f.must(err)
		if len(pids) == 0 {
			return false
		}
		pid = pids[len(pids)-1]
		p := inspect(pid)
		return p.name == id && p.state == 'T'
	})
	return pid
}

// Hold submits a job, and returns its id once it is at its first step "hold".
func (f *Fleet) Hold(job api.JobRequest) string {
	f.t.Helper()
	f.AwaitHold(f.Submit(job))
	return job.ID
}

// Release waits until a job holds, and lets it go on.
func (f *Fleet) Release(id string) {
	f.t.Helper()
	f.must(syscall.Kill(f.AwaitHold(id), syscall.SIGCONT))
}

// Published returns every result that JetStream has stored, by job.
func (f *Fleet) Published() map[string][]api.ResultMessage {
	f.t.Helper()
	stream, published := f.stream("SANDQ_RESULTS"), map[string][]api.ResultMessage{}
	state := stream.CachedInfo().State
	for sequence := max(state.FirstSeq, 1); sequence <= state.LastSeq; sequence++ {
		stored := retryJetStream(f, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return stream.GetMsg(ctx, sequence) })
		var result api.ResultMessage
		f.must(codec.Unmarshal(stored.Data, &result))
		published[result.ID] = append(published[result.ID], result)
	}
	return published
}

func (f *Fleet) stream(name string) jetstream.Stream {
	f.t.Helper()
	js, err := jetstream.New(f.Bus)
	f.must(err)
	return retryJetStream(f, func(ctx context.Context) (jetstream.Stream, error) { return js.Stream(ctx, name) })
}

// retryJetStream repeats a request to JetStream, which drops any that comes during an election.
func retryJetStream[T any](f *Fleet, request func(context.Context) (T, error)) T {
	f.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		reply, err := request(ctx)
		cancel()
		if err == nil || time.Now().After(deadline) {
			f.must(err)
			return reply
		}
	}
}
