//go:build linux

// Package soak_test runs a heavy tenant beside a light one, on a fleet with no quota. The heavy tenant
// presses on one shared resource after another. "make soak" runs the full size, on both stores.
package soak_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

var full = flag.Bool("full", false, "use a larger store and longer jobs, and also run on S3")

const (
	slots = 2
	// These are the worker's memory, the part of that which its sessions may use, and its disk.
	workerMemoryMB, sessionMemoryMB, workerDiskMB = 1024, 512, 400
)

// soak is a fleet with its two tenants.
type soak struct {
	*fleet.Fleet
	// storeBytes is the size of the object store. The heavy tenant sends ten times that much.
	storeBytes int
	// longJob is how long each of the heavy tenant's long jobs takes.
	longJob time.Duration
	// heavy and light give up at the first refusal.
	heavy, light             *client.Client
	heavyToken               string
	dispatcherURL, workerURL string
}

func TestAHeavyTenantCannotHurtALightOne(t *testing.T) {
	storeMB, longJob := 24, 1500*time.Millisecond
	if *full {
		storeMB, longJob = 256, 5*time.Second
	}
	t.Run("JetStream", func(t *testing.T) { start(t, storeMB, longJob, fmt.Sprint("--storage-mb=", storeMB)).run(t) })
	if *full {
		t.Run("S3", func(t *testing.T) {
			start(t, storeMB, longJob, fmt.Sprintf("--s3-url=%s&max_mb=%d", testenv.StartS3(t).URL(), storeMB)).run(t)
		})
	}
}

func start(t *testing.T, storeMB int, longJob time.Duration, storeFlag string) *soak {
	f := fleet.Start(t, fleet.Config{DispatcherFlags: []string{storeFlag}, Templates: []string{"private: {<<: *actor, tenants: [light], pool: {min: 0}}"}})
	metrics := fmt.Sprint("127.0.0.1:", testenv.Port(t))
	w := f.NewWorker(
		"--metrics-listen="+metrics, "--sessions-on-stop=end", "--min-free-disk-mb=64", "--pool-idle-timeout=3s", fmt.Sprint("--slots=", slots),
		fmt.Sprint("--memory-mb=", workerMemoryMB), fmt.Sprint("--session-memory-mb=", sessionMemoryMB), "--nats-url="+f.NATSURL(),
	)
	testenv.Must(t, os.Mkdir(w.Dir, 0o700))
	testenv.Must(t, unix.Mount("tmpfs", w.Dir, "tmpfs", 0, fmt.Sprintf("size=%dm", workerDiskMB)))
	w.Restart()

	s := &soak{Fleet: f, storeBytes: storeMB << 20, longJob: longJob, dispatcherURL: "http://" + f.Dispatchers[0].Addr, workerURL: "http://" + metrics}
	s.heavy, s.heavyToken = s.join(t, "heavy")
	s.light, _ = s.join(t, "light")
	return s
}

func (s *soak) join(t *testing.T, tenant string) (*client.Client, string) {
	token := must(s.Client.CreateToken(t.Context(), api.TokenRequest{Tenant: tenant}))(t).Secret
	transport := &http.Transport{IdleConnTimeout: time.Second}
	t.Cleanup(transport.CloseIdleConnections)
	return must(client.New(client.Config{URL: s.dispatcherURL, Token: token, Patience: -1, HTTPClient: &http.Client{Transport: transport}}))(t), token
}

func (s *soak) run(t *testing.T) {
	light := newLightWork(t, s)
	before := s.measureDaemons(t)
	for _, phase := range []struct {
		name  string
		press func(*testing.T)
	}{
		{"replies", s.readSlowly}, // first, so that later phases trigger the garbage collection that frees its buffers
		{"output", s.floodOutput}, {"snapshots", s.floodSnapshots}, {"cases", s.floodCases},
		{"disk", s.fillDisk}, {"memory", s.growSessions},
	} {
		t.Run(phase.name, func(t *testing.T) {
			defer light.keepWorking(t)()
			phase.press(t)
		})
		s.purge(t, s.heavy)
	}
	t.Run("slot time beside a batch", func(t *testing.T) { s.shareSlots(t, s.batchRival()) })
	t.Run("slot time beside sessions", func(t *testing.T) { s.shareSlots(t, s.sessionRival()) })
	t.Run("a private template", s.tryPrivateTemplate)
	light.finish(t)
	s.purge(t, s.heavy)
	s.purge(t, s.light)
	s.expectDaemonsAsBefore(t, before)
	// The fleet itself checks, as it ends, that no key is left.
}

func (s *soak) tryPrivateTemplate(t *testing.T) {
	job := jobOf()
	job.Template = "private"
	if _, err := s.heavy.Run(t.Context(), job); refusalOf(err).Code != api.CodeUnknownTemplate {
		t.Errorf("the heavy tenant got %v", err)
	}
	succeed(t, s.light, job)
}

// purge deletes all that a tenant stores, and waits until the room is back.
func (s *soak) purge(t *testing.T, tenant *client.Client) { s.purgeDownTo(t, tenant, 0) }

// purgeDownTo is purge for a tenant that has a session, whose last saved files stay.
func (s *soak) purgeDownTo(t *testing.T, tenant *client.Client, sessionBytes int64) {
	s.Eventually("the tenant's room is back", func() bool {
		must(tenant.Purge(t.Context(), client.PurgeOptions{}))(t)
		return storedBytes(t, tenant) <= sessionBytes
	})
}

func storedBytes(t *testing.T, tenant *client.Client) int64 {
	return must(tenant.Usage(t.Context(), client.UsageOptions{}))(t).Storage[0].StoredBytes
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		testenv.Must(t, err)
		return v
	}
}

// refusalOf returns an empty refusal for any other error, and for none.
func refusalOf(err error) *api.Error {
	refusal, _ := errors.AsType[*api.Error](err)
	return cmp.Or(refusal, new(api.Error))
}

func succeed(t *testing.T, tenant *client.Client, request api.JobRequest) *api.Job {
	t.Helper()
	job := must(tenant.Run(t.Context(), request))(t)
	if job.Status != api.StatusSucceeded || job.OutputLost {
		t.Fatalf("the job is %+v, with %q", job.JobInfo, job.Stderr)
	}
	return job
}

// openSession returns the id of a session that is deleted when the test ends.
func openSession(t *testing.T, tenant *client.Client, limits api.Limits) string {
	t.Helper()
	id := must(tenant.AcquireSession(t.Context(), api.SessionRequest{Limits: limits}))(t).ID
	t.Cleanup(func() { must(tenant.DeleteSession(context.Background(), id))(t) })
	return id
}

// jobOf returns a job that runs the program test/fleet/actor with these steps.
func jobOf(steps ...string) api.JobRequest {
	return api.JobRequest{Argv: append([]string{"/actor", "-"}, steps...)}
}

func inSession(id string, steps ...string) api.JobRequest {
	job := jobOf(steps...)
	job.Session = id
	return job
}

// submitBatch returns the id of a closed batch with these rows.
func submitBatch(t *testing.T, tenant *client.Client, rows int, steps func(line int) []string) string {
	t.Helper()
	id := must(tenant.CreateBatch(t.Context(), api.BatchRequest{}))(t).ID
	testenv.Must(t, tenant.AppendBatch(t.Context(), id, func(yield func(api.BatchRow, error) bool) {
		for line := 1; line <= rows; line++ {
			if !yield(api.BatchRow{Line: int64(line), Job: jobOf(steps(line)...)}, nil) {
				return
			}
		}
	}))
	must(tenant.CloseBatch(t.Context(), id))(t)
	return id
}
