//go:build linux

package faults_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
	"github.com/sandq/sandq/test/fleet"
)

// manyLines is more output than fits in the ledger, a chunk or a result message.
const manyLines = 100_000

var printMany = fmt.Sprint("count ", manyLines)

func TestRunningJobsOutlastAnOutageOfAMinute(t *testing.T) {
	t.Parallel()
	for name, begin := range map[string]func(*testing.T, *fleet.Fleet){
		"Redis killed": func(t *testing.T, f *fleet.Fleet) {
			f.Redis.Kill()
			_, err := f.NewClient(client.Config{Patience: -1}).Submit(f.Context(), f.Job())
			expectHint(t, err, api.CodeUnavailable, "Redis")
		},
		"NATS killed": func(_ *testing.T, f *fleet.Fleet) { f.NATS.Kill() },
		"both frozen": func(_ *testing.T, f *fleet.Fleet) {
			f.Redis.Freeze()
			f.NATS.Freeze()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fleet.Start(t, fleet.Config{Workers: 1, WorkerExpiry: queue.DefaultWorkerExpiry})
			during, after := f.Hold(f.Job("hold", printMany)), f.Hold(f.Job("print first", "hold", "print last"))
			queued := f.Submit(f.Job("print queued"))
			stream, registered := follow(f, during), f.Workers[0].Registered()

			begin(t, f)
			f.Release(during)
			time.Sleep(time.Minute) // the length of the outage is what is tested
			if name == "NATS killed" && f.Get(queued).Status != api.StatusSucceeded {
				t.Error("a job with little output waited for NATS")
			}
			f.Heal()

			f.Release(after)
			for id, stdout := range map[string]string{during: fleet.Count(manyLines), after: "first\nlast\n", queued: "queued\n"} {
				expectPublished(t, f, expect(t, f, id, succeeded(stdout)))
			}
			stream.expect(t, fleet.Count(manyLines))
			if !f.Workers[0].Registered().Equal(registered) {
				t.Error("the worker was declared dead")
			}
		})
	}
}

func TestWorkerThatHasLostNATSGivesUpAJobWhoseInputItNeeds(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1})
	expectService(t, f)
	f.Workers[0].ToNATS.Cut()
	job := f.Job("cat")
	job.StdinBlob = upload(t, f, "input")
	f.Submit(job)
	awaitHeld(f, f.Workers[0], 1)
	f.AddWorker()
	expect(t, f, job.ID, succeeded("input"))
}

func TestWhatJetStreamLosesIsNeverSilentlyMissing(t *testing.T) {
	t.Parallel()
	// A power failure takes the latest writes, and a lost disk takes all.
	for name, keepsOlder := range map[string]bool{"power failure": true, "lost disk": false} {
		t.Run(name, func(t *testing.T) {
			f := start(t, fleet.Config{Workers: 1, Templates: []string{"later: {<<: *actor, group: later}"}})
			long := f.Hold(f.Job("print early", printMany, "hold", "print late"))
			follow(f, long).await(f, "early\n"+fleet.Count(manyLines))
			survivor := t.TempDir()
			if keepsOlder {
				f.NATS.Kill()
				testenv.Must(t, os.CopyFS(survivor, os.DirFS(f.NATSDir())))
				f.NATS.Restart()
			}
			f.Release(long)
			expect(t, f, long, succeeded("early\n"+fleet.Count(manyLines)+"late\n"))
			short, reader := expectService(t, f), f.Job("cat")
			reader.Template, reader.StdinBlob = "later", upload(t, f, "input")
			f.Submit(reader)

			f.NATS.Kill()
			testenv.Must(t, os.RemoveAll(f.NATSDir()))
			testenv.Must(t, os.CopyFS(f.NATSDir(), os.DirFS(survivor)))
			f.NATS.Restart()

			if job := f.Wait(long); job.Status != api.StatusSucceeded || !job.OutputLost || job.Stdout != "" {
				t.Errorf("the job is %+v, with %d bytes", job.JobInfo, len(job.Stdout))
			}
			if info, err := f.Client.Stream(f.Context(), long, func(api.OutputEvent) error { return nil }); err != nil || !info.OutputLost {
				t.Errorf("the stream ends with %+v and %v", info, err)
			}
			expect(t, f, short.ID, succeeded("ok\n"))

			// A new worker needs the image, which was in JetStream too.
			f.AddWorker("--group=later")
			expect(t, f, reader.ID, ending{status: api.StatusError, code: api.CodeInputUnavailable})
			again := f.Job("cat", printMany)
			again.Template, again.StdinBlob = "later", upload(t, f, "input")
			expect(t, f, f.Submit(again), succeeded("input"+fleet.Count(manyLines)))
		})
	}
}

func TestOutputThatAStoppingWorkerCannotStoreIsFlagged(t *testing.T) {
	f := start(t, fleet.Config{Workers: 1, WorkerFlags: []string{"--drain-timeout=0s"}})
	w := f.Workers[0]
	id := f.Hold(f.Job("print kept", "hold", printMany, "exit 3"))
	follow(f, id).await(f, "kept\n")
	w.ToNATS.Cut()
	f.Release(id)
	f.Eventually("the job has exited", func() bool { return !f.Alive(id) })
	w.Terminate()

	job := f.Wait(id)
	if job.Status != api.StatusFailed || *job.ExitCode != 3 || !job.OutputLost || job.StdoutTruncated || job.Stdout != ("kept\n" + fleet.Count(manyLines))[:256] {
		t.Errorf("the job is %+v, with %.50q", job.JobInfo, job.Stdout)
	}
	expectPublished(t, f, job)
	w.AwaitEnd()
}

func TestDaemonsRefuseARedisThatCanForget(t *testing.T) {
	f := start(t, fleet.Config{})
	daemons := []*fleet.Daemon{&f.NewDispatcher().Daemon, &f.NewWorker().Daemon}
	for _, setting := range [][3]string{
		{"appendfsync", "always", "everysec"}, {"maxmemory-policy", "noeviction", "allkeys-lru"}, {"appendonly", "yes", "no"},
	} {
		name, safe, unsafe := setting[0], setting[1], setting[2]
		testenv.Must(t, f.Ledger.ConfigSet(f.Context(), name, unsafe).Err())
		for _, d := range daemons {
			d.Launch()
			ending := d.AwaitEnd()
			for _, want := range []string{"(exit status 1)", name + " " + safe, "--allow-unsafe-redis"} {
				if !strings.Contains(ending, want) {
					t.Errorf("want %q, but %s", want, ending)
				}
			}
		}
	}
	for _, d := range append(daemons, &f.Dispatchers[0].Daemon) {
		d.Flags = append(d.Flags, "--allow-unsafe-redis")
		d.Restart()
		if !strings.Contains(d.Log(), "level=WARN msg=\"Redis can forget") {
			t.Errorf("%s did not warn", d)
		}
	}
	expectService(t, f)
}
