//go:build linux

package executor

import (
	"context"
	"io"

	"go.opentelemetry.io/otel/trace"

	"github.com/sandq/sandq/internal/judge"
	"github.com/sandq/sandq/internal/runtimetune"
	"github.com/sandq/sandq/internal/telemetry"
)

// gatedRun is a job whose first process is being made, and will wait just before its exec.
// So the fork overlaps the claim's write to disk.
// It needs one call of run or abort.
type gatedRun struct {
	// refusal and recorder are set before decided is closed.
	decided  chan struct{}
	refusal  error
	recorder Recorder

	ended chan finishedRun
}

// finishedRun is what came of a job that was started.
type finishedRun struct {
	judge.Result
	// failure says why the outcome is unknown, and killedBy why the job's processes were killed.
	failure, killedBy error
}

func startAtGate(tracer trace.Tracer, job *Job, ready *readyJob) *gatedRun {
	g := &gatedRun{decided: make(chan struct{}), ended: make(chan finishedRun, 1)}
	ctx, span := tracer.Start(job.traced(job.runCtx), "run")
	go func() {
		runtimetune.GrowStack()
		result, err := ready.cell.run(ctx, g.awaitDecision, recordedStream{g, Recorder.Stdout}, recordedStream{g, Recorder.Stderr})
		telemetry.End(span, err)
		g.ended <- finishedRun{Result: result, failure: err, killedBy: context.Cause(ctx)}
	}()
	return g
}

func (g *gatedRun) awaitDecision() error {
	<-g.decided
	return g.refusal
}

// run opens the gate, and waits for the job's end.
func (g *gatedRun) run(recorder Recorder) finishedRun {
	g.recorder = recorder
	close(g.decided)
	return <-g.ended
}

// abort kills the process at the gate. Nothing of the job has run.
func (g *gatedRun) abort(why error) {
	g.refusal = why
	close(g.decided)
	<-g.ended
}

// recordedStream is a stream of the recorder. Nothing writes to it before the gate opens.
type recordedStream struct {
	gate   *gatedRun
	stream func(Recorder) io.Writer
}

func (s recordedStream) Write(p []byte) (int, error) { return s.stream(s.gate.recorder).Write(p) }
