//go:build linux

package results_test

import (
	"context"
	"math"
	"testing"

	"go.uber.org/goleak"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/bus"
	"github.com/sandq/sandq/internal/bus/bustest"
	"github.com/sandq/sandq/internal/results"
	"github.com/sandq/sandq/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	must         = testenv.Must
	usualStreams = bustest.UsualStreams
	noise        = bustest.Noise
	noEnd        = results.Offsets{Stdout: math.MaxInt64, Stderr: math.MaxInt64}
)

// fixture is a store on a server of its own.
type fixture struct {
	*bustest.Fixture
	*results.Store
}

func newFixture(t *testing.T, streams bus.Streams) *fixture {
	t.Helper()
	f := bustest.Start(t, streams)
	return &fixture{f, results.NewStore(f.Bus, testenv.Logger(t))}
}

func attempt(token string) results.Attempt {
	return results.Attempt{Tenant: "team", ID: "job", Number: 1, Token: token}
}

// record starts an attempt that has written stdout, and is still running.
func (f *fixture) record(t *testing.T, token string, stdout []byte) *results.Recorder {
	t.Helper()
	recorder := f.Record(attempt(token), 1<<30, api.KeepHead, t.TempDir())
	t.Cleanup(func() { recorder.Close().Archive.Close() })
	_, _ = recorder.Stdout().Write(stdout)
	return recorder
}

type nextFunc = func(context.Context, results.Offsets) (*results.Chunk, error)

// drain returns all stdout that next gives.
func drain(ctx context.Context, next nextFunc, end results.Offsets) (stdout []byte, _ error) {
	for {
		chunk, err := next(ctx, end)
		if chunk == nil {
			return stdout, err
		}
		if chunk.Stream == api.Stdout {
			stdout = append(stdout, chunk.Data...)
		}
	}
}
