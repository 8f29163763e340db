//go:build linux

package soak_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/retry"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet/noise"
)

// The light tenant keeps what its last keptRounds rounds have stored, and that of its first.
const keptRounds = 4

// lightWork is the light tenant. It goes through rounds of ordinary work, none of which may fail.
type lightWork struct {
	*client.Client
	session string
	rounds  []round
}

// round is a blob, a job that has printed it, and a file with the same bytes in the session.
type round struct {
	content   []byte
	blob, job string
}

func newLightWork(t *testing.T, s *soak) *lightWork {
	l := &lightWork{Client: s.light, session: must(s.light.AcquireSession(t.Context(), api.SessionRequest{}))(t).ID}
	for range keptRounds {
		testenv.Must(t, l.doRound(t.Context()))
	}
	return l
}

// keepWorking does rounds until stop is called, and then one more.
func (l *lightWork) keepWorking(t *testing.T) (stop func()) {
	working, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		err := l.doRound(t.Context())
		for again := true; again && err == nil; {
			again = retry.Sleep(working, 100*time.Millisecond)
			err = l.doRound(t.Context())
		}
		done <- err
	}()
	return func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("the light tenant: %v", err)
		}
	}
}

func fileOf(round int) string { return fmt.Sprint("round-", round) }

func (l *lightWork) doRound(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	number := len(l.rounds)
	content := noise.Bytes(20_000 + number)
	blob, err := l.UploadBlob(ctx, bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return fmt.Errorf("upload: %w", err)
	}
	request := jobOf("cat")
	request.StdinBlob = blob.Digest
	job, err := l.Run(ctx, request)
	if err != nil {
		return fmt.Errorf("run: %w", err)
	}
	if _, err := l.Files(l.session).WriteFile(ctx, fileOf(number), content, client.WriteOptions{}); err != nil {
		return fmt.Errorf("write: %w", err)
	}
	l.rounds = append(l.rounds, round{content, blob.Digest, job.ID})
	if old := number - keptRounds; old > 0 {
		return cmp.Or(l.check(ctx, old), l.delete(ctx, old))
	}
	return nil
}

// check reads all that a round has stored.
func (l *lightWork) check(ctx context.Context, number int) error {
	r := l.rounds[number]
	job, jobErr := l.Get(ctx, r.job)
	file, fileErr := l.Files(l.session).ReadFile(ctx, fileOf(number), api.FileRange{})
	blob, blobErr := l.OpenBlob(ctx, r.blob)
	if err := errors.Join(jobErr, fileErr, blobErr); err != nil {
		return err
	}
	defer blob.Close()
	stored, err := io.ReadAll(blob)
	if job.Status != api.StatusSucceeded || !bytes.Equal(job.RawStdout(), r.content) || !bytes.Equal(file, r.content) || !bytes.Equal(stored, r.content) {
		return fmt.Errorf("round %d has lost something: its job is %+v, and its file and blob have %d and %d bytes", number, job.JobInfo, len(file), len(stored))
	}
	return err
}

func (l *lightWork) delete(ctx context.Context, number int) error {
	_, jobErr := l.DeleteJob(ctx, l.rounds[number].job)
	_, blobErr := l.DeleteBlob(ctx, l.rounds[number].blob)
	_, fileErr := l.Files(l.session).Remove(ctx, fileOf(number), false)
	return errors.Join(jobErr, blobErr, fileErr)
}

func (l *lightWork) finish(t *testing.T) {
	testenv.Must(t, l.check(t.Context(), 0))
	for number := len(l.rounds) - keptRounds; number < len(l.rounds); number++ {
		testenv.Must(t, l.check(t.Context(), number))
	}
	must(l.DeleteSession(t.Context(), l.session))(t)
	t.Logf("the light tenant did %d rounds", len(l.rounds))
}
