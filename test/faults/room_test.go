//go:build linux

package faults_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/sandq/sandq/test/fleet/noise"

	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

func TestFullRedisRefusesNewWorkWhileAcceptedWorkFinishes(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerExpiry: queue.DefaultWorkerExpiry})
	limit := func(bytes int) {
		testenv.Must(t, f.Ledger.ConfigSet(f.Context(), "maxmemory", strconv.Itoa(bytes)).Err())
	}
	first, last := f.Hold(f.Job("hold", "print first")), f.Hold(f.Job("hold", "print last"))
	queued := f.Job("print queued")
	f.Submit(queued)

	testenv.Must(t, f.Ledger.SetRange(f.Context(), "filler", 24<<20, "x").Err())
	used, err := strconv.Atoi(f.Ledger.InfoMap(f.Context(), "memory").Item("Memory", "used_memory"))
	testenv.Must(t, err)
	limit(used * 10 / 8)
	expectHint(t, awaitRefusal(f), api.CodeStorageFull, "Redis")
	f.Submit(queued) // a resend is no new work
	f.Release(first)
	expect(t, f, first, succeeded("first\n"))
	expect(t, f, queued.ID, succeeded("queued\n"))

	// With no room at all Redis refuses heartbeats, which must not count as a death.
	limit(1)
	expectHint(t, awaitRefusal(f), api.CodeStorageFull, "Redis")
	awaitLookForDeadWorkers(t, f, queue.DefaultWorkerExpiry)
	f.Release(last)
	expectPublished(t, f, expect(t, f, last, succeeded("last\n")))

	limit(0)
	testenv.Must(t, f.Ledger.Del(f.Context(), "filler").Err())
	expectService(t, f)
}

// awaitLookForDeadWorkers returns once a dispatcher has looked for dead workers at a
// time when the fleet's one worker had been silent for longer than expiry.
func awaitLookForDeadWorkers(t *testing.T, f *fleet.Fleet, expiry time.Duration) {
	// Each look reads sandq:watch, and Redis tells when a key was last read, to a second or so.
	const precision = 2 * time.Second
	f.Eventually("a dispatcher has looked for dead workers", func() bool {
		heartbeats, err := f.Ledger.ZRangeWithScores(f.Context(), "sandq:workers", 0, 0).Result()
		testenv.Must(t, err)
		if len(heartbeats) == 0 {
			t.Fatal("the worker was declared dead")
		}
		now, err := f.Ledger.Time(f.Context()).Result()
		testenv.Must(t, err)
		sinceLook, err := f.Ledger.ObjectIdleTime(f.Context(), "sandq:watch").Result()
		testenv.Must(t, err)
		silence := now.Sub(time.UnixMicro(int64(heartbeats[0].Score)))
		return silence-sinceLook > expiry+precision
	})
}

// awaitReason waits until "sandq job why" would give this reason for a job.
func awaitReason(f *fleet.Fleet, id string, reason api.WaitReason) {
	f.Eventually("the job waits for the reason "+string(reason), func() bool {
		waiting, err := f.Client.Waiting(f.Context(), id)
		return err == nil && waiting.Reason == reason
	})
}

// flood returns a job whose output does not fit a store of 16 MiB, and that output.
func flood(f *fleet.Fleet) (api.JobRequest, []byte) {
	job := f.Job("hold", fmt.Sprint("noise ", 14<<20))
	job.Limits.OutputBytes = 16 << 20
	return job, noise.Bytes(14 << 20)
}

func TestOutputThatDoesNotFitWaitsForRoomAndHoldsBackOnlyItsTenant(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, DispatcherFlags: []string{"--storage-mb=16"}})
	early := f.Wait(f.Submit(f.Job(printMany))).ID
	_, err := f.NewClient(client.Config{Patience: -1}).UploadBlob(f.Context(), bytes.NewReader(noise.Bytes(7<<20)), 7<<20)
	testenv.Must(t, err)
	_, err = f.NewClient(client.Config{Patience: -1}).UploadBlob(f.Context(), bytes.NewReader(noise.Bytes(3<<20)), 3<<20)
	expectHint(t, err, api.CodeStorageFull, "other tenants")

	large, output := flood(f)
	f.Release(f.Submit(large))
	awaitReason(f, large.ID, api.WaitStorage)
	behind := f.Submit(f.Job("print behind"))
	awaitReason(f, behind, api.WaitStorage)
	token, err := f.Client.CreateToken(f.Context(), api.TokenRequest{Tenant: "other"})
	testenv.Must(t, err)
	if job, err := f.Client.WithToken(token.Secret).Run(f.Context(), f.Job(printMany)); err != nil || job.Stdout != fleet.Count(manyLines) {
		t.Errorf("another tenant got %v", err)
	}

	d := f.Dispatchers[0]
	d.Flags = append(d.Flags, "--storage-mb=128")
	d.Restart()
	if job := f.Wait(large.ID); job.OutputLost || !bytes.Equal(job.RawStdout(), output) {
		t.Errorf("the job is %+v", job.JobInfo)
	}
	expect(t, f, behind, succeeded("behind\n"))
	expect(t, f, early, succeeded(fleet.Count(manyLines)))
}

func TestJobsWaitOutAnOutageOfS3AndWhatJetStreamHasStaysReadable(t *testing.T) {
	t.Parallel()
	s3 := testenv.StartS3(t) // it must outlast the fleet's check for leaks
	f := fleet.Start(t, fleet.Config{Workers: 1})
	d := f.Dispatchers[0]
	before, reader := f.Wait(f.Submit(f.Job(printMany))).ID, f.Job("cat")
	d.Flags = append(d.Flags, "--s3-url="+s3.URL())
	d.Restart()
	reader.StdinBlob = upload(t, f, "from the bucket")
	running := f.Hold(f.Job("hold", printMany))
	// A worker learns of the bucket within a second.
	f.Eventually("the worker stores in the bucket", func() bool {
		id := f.Wait(f.Submit(f.Job(printMany))).ID
		return regexp.MustCompile(`[0-9a-f]{8}_`).MatchString(f.Ledger.HGet(f.Context(), "sandq:job:default:"+id, "result").Val())
	})

	s3.Kill()
	f.Release(running)
	awaitReason(f, running, api.WaitStore)
	f.Submit(reader)
	expect(t, f, before, succeeded(fleet.Count(manyLines)))
	expectService(t, f)

	s3.Restart(t)
	expect(t, f, running, succeeded(fleet.Count(manyLines)))
	expect(t, f, reader.ID, succeeded("from the bucket"))
}

func TestAWideJobMovesToAWorkerThatIsIdle(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	blocker := f.Hold(f.Job("hold"))
	waiting := f.Submit(wide(f.Job("print moved")))
	awaitHeld(f, f.Workers[0], 2)
	idle := f.AddWorker()
	if job := expect(t, f, waiting, succeeded("moved\n")); job.Worker != idle.ID {
		t.Errorf("the job ran on %s", job.Worker)
	}
	f.Release(blocker)
	expect(t, f, blocker, succeeded(""))
}

func TestFullDiskRefusesNewWorkWhileAcceptedWorkFinishes(t *testing.T) {
	f := start(t, fleet.Config{})
	w := f.NewWorker("--min-free-disk-mb=64")
	testenv.Must(t, os.Mkdir(w.Dir, 0o700))
	testenv.Must(t, unix.Mount("tmpfs", w.Dir, "tmpfs", 0, "size=100m"))
	w.Restart()
	filler, err := os.Create(filepath.Join(w.Dir, "filler"))
	testenv.Must(t, err)
	defer filler.Close()
	leave := func(megabytes int64) {
		testenv.Must(t, filler.Truncate(0))
		free, err := hostfs.FreeBytes(w.Dir)
		testenv.Must(t, err)
		testenv.Must(t, unix.Fallocate(int(filler.Fd()), 0, 0, free-megabytes<<20))
	}
	first, second := f.Hold(f.Job("hold", "print first")), f.Hold(f.Job("hold", "print second"))
	queued, stuck := f.Submit(f.Job("hold", "print queued")), f.Submit(f.Job("print waited"))

	leave(50)
	expectHint(t, awaitRefusal(f), api.CodeStorageFull, "disk")
	f.Release(first)
	expect(t, f, first, succeeded("first\n"))
	f.AwaitHold(queued)

	// With next to no room, a job waits instead of failing.
	leave(8)
	f.Release(second)
	f.Release(queued)
	expect(t, f, second, succeeded("second\n"))
	expect(t, f, queued, succeeded("queued\n"))
	expectSpared(t, f, w, stuck)
	testenv.Must(t, filler.Truncate(0))
	expect(t, f, stuck, succeeded("waited\n"))
	expectService(t, f)
}

func TestNoConfirmedWriteIsLostWhenAnotherProgramFillsTheDisk(t *testing.T) {
	f := start(t, fleet.Config{})
	w := f.NewWorker("--min-free-disk-mb=16", "--sessions-on-stop=end")
	testenv.Must(t, os.Mkdir(w.Dir, 0o700))
	testenv.Must(t, unix.Mount("tmpfs", w.Dir, "tmpfs", 0, "size=200m"))
	w.Restart()
	session, err := f.Client.AcquireSession(f.Context(), api.SessionRequest{Limits: api.Limits{DiskMB: 512}})
	testenv.Must(t, err)
	files, confirmed := f.NewClient(client.Config{Patience: -1}).Files(session.ID), map[string][]byte{}
	write := func(i int) error {
		name, content := fmt.Sprint("file", i), noise.Bytes(2<<20+i)
		_, err := files.WriteFile(f.Context(), name, content, client.WriteOptions{})
		if err == nil {
			confirmed[name] = content
		}
		return err
	}
	testenv.Must(t, write(0))

	filler, err := os.Create(filepath.Join(w.Dir, "filler"))
	testenv.Must(t, err)
	defer filler.Close()
	_, _ = io.Copy(filler, noise.Reader(200<<20)) // it ends when the disk is full
	for i := 1; i < 20; i++ {
		_ = write(i) // most are refused
	}
	if len(confirmed) == 20 {
		t.Error("a full disk took 40 MiB")
	}
	testenv.Must(t, filler.Truncate(0))
	f.Eventually("the session takes writes again", func() bool { return write(20) == nil })

	// The files must come from the disk, and not from the kernel's cache.
	job, err := f.Client.Run(f.Context(), api.JobRequest{Session: session.ID, Argv: []string{"/actor", "-", "uncache"}})
	if err != nil || job.Status != api.StatusSucceeded {
		t.Fatalf("got %+v and %v", job, err)
	}
	for name, want := range confirmed {
		if got, err := files.ReadFile(f.Context(), name, api.FileRange{}); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s has %d of its %d bytes: %v", name, len(got), len(want), err)
		}
	}
}

// The check at the end of every fleet's test shows that nothing at all is left.
func TestRetentionFreesAJobAndItsIDButNothingThatIsNeeded(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, Templates: []string{"later: {<<: *actor, group: later}"}})
	done, waiting, unused := f.Job(printMany), f.Job("cat"), upload(t, f, "unused")
	waiting.Template, waiting.StdinBlob = "later", upload(t, f, "pinned")
	f.Submit(waiting)
	for range 2 {
		expect(t, f, f.Submit(done), succeeded(fleet.Count(manyLines)))
	}
	if stored := f.Stored(); len(stored["Redis key"]) == 0 || len(stored["stream"]) != 2 {
		t.Fatalf("the leak check sees only%v", stored)
	}

	d := f.Dispatchers[0]
	usual := d.Flags
	d.Flags = append(d.Flags, "--retention=1s")
	d.Restart()
	f.Eventually("the job is forgotten", func() bool {
		_, err := f.Client.Get(f.Context(), done.ID)
		return hasCode(err, api.CodeJobNotFound)
	})
	f.Eventually("the unused blob is forgotten", func() bool { return f.Ledger.Exists(f.Context(), "sandq:blob:default:"+unused).Val() == 0 })
	if _, err := f.Client.OpenBlob(f.Context(), unused); !hasCode(err, api.CodeBlobNotFound) {
		t.Errorf("reading a forgotten blob gives %v", err)
	}

	d.Flags = usual
	d.Restart()
	if job := f.Wait(f.Submit(done)); job.Status != api.StatusSucceeded || f.Starts(done.ID) != 2 {
		t.Errorf("under a forgotten id, the job is %s after %d starts", job.Status, f.Starts(done.ID))
	}
	f.AddWorker("--group=later")
	expect(t, f, waiting.ID, succeeded("pinned"))
}

func hasCode(err error, code api.Code) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Code == code
}
