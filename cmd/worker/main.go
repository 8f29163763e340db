//go:build linux

// Command worker runs sandq's jobs in sandboxes on this machine.
package main

import (
	"context"
	"fmt"
	"net"

	"github.com/spf13/pflag"

	"github.com/sandq/sandq/internal/daemon"
	"github.com/sandq/sandq/internal/telemetry"
	"github.com/sandq/sandq/internal/worker"
)

type settings struct {
	worker.Config
	metricsListen   string
	removeLeftovers *bool
}

func main() {
	s := settings{Config: worker.DefaultConfig()}
	daemon.Main("worker", "Runs sandq's jobs in sandboxes. At SIGTERM it finishes its jobs and saves its sessions. A second one kills the jobs.", s.declare, s.run)
}

func (s *settings) declare(flags *pflag.FlagSet) {
	daemon.BackendFlags(flags, &s.RedisURL, &s.NATSURL, &s.AllowUnsafeRedis)
	flags.StringVar(&s.Dir, "dir", s.Dir, "this worker's own folder, for its id, cache and scratch disks")
	flags.StringVar(&s.ID, "id", "", "a name that no other worker of the fleet has (default: generated, and kept in --dir)")
	flags.StringVar(&s.Group, "group", "", "the group whose jobs it runs (default: default, or process with that back end)")
	flags.StringVar(&s.Backend, "backend", s.Backend, "containerd, or process, which needs no root and gives jobs NO ISOLATION")
	flags.StringVar(&s.Socket, "containerd", s.Socket, "containerd's socket")
	flags.StringVar(&s.Snapshotter, "snapshotter", s.Snapshotter, "containerd's snapshotter")
	flags.StringVar(&s.Guest, "guest", "", "the sandq-guest program (default: beside this one)")
	flags.IntVar(&s.Slots, "slots", s.Slots, "CPUs to give to jobs at once")
	flags.Int64Var(&s.MemoryMB, "memory-mb", s.MemoryMB, "memory for jobs and sessions together")
	flags.IntVar(&s.PoolCap, "pool-cap", 0, "the most sandboxes to keep (default: 4 per slot, and from 16 to 128 more: one for each 64 MB of --memory-mb)")
	flags.DurationVar(&s.PoolIdleTimeout, "pool-idle-timeout", s.PoolIdleTimeout, "how long to keep an idle sandbox above a template's minimum")
	flags.Int64Var(&s.BlobCacheMB, "blob-cache-mb", s.BlobCacheMB, "disk for blobs that no job is using")
	flags.Int64Var(&s.ImageCacheMB, "image-cache-mb", 0, "disk for images, above which the least recently used are evicted (default: half of the free disk)")
	flags.Int64Var(&s.MinFreeDiskMB, "min-free-disk-mb", s.MinFreeDiskMB, "below this much free disk, ask that no new jobs be accepted")
	flags.DurationVar(&s.DrainTimeout, "drain-timeout", s.DrainTimeout, "how long running jobs may go on after SIGTERM")
	flags.IntVar(&s.MaxSessions, "max-sessions", s.MaxSessions, "the most sessions to hold")
	flags.Int64Var(&s.SessionMemoryMB, "session-memory-mb", 0, "the most memory that all sessions may use (default: half of --memory-mb)")
	flags.StringVar(&s.SessionsOnStop, "sessions-on-stop", s.SessionsOnStop, "at SIGTERM: keep (save them, and leave them running for the next process), end (hibernate them), or drain (serve them until the drain timeout, and then hibernate them)")
	flags.DurationVar(&s.CheckpointInterval, "checkpoint-interval", s.CheckpointInterval, "how soon after a change a session's files are saved")
	s.removeLeftovers = daemon.DeclareAction(flags, "remove-leftovers", "remove the sessions, sandboxes and images that this worker has left on the machine, and exit")
	flags.StringVar(&s.metricsListen, "metrics-listen", "", "an address for /metrics, /healthz and /readyz (default: none)")
}

func (s *settings) run(ctx context.Context, hurry <-chan struct{}, t *telemetry.Telemetry) (err error) {
	if *s.removeLeftovers {
		sessions, err := worker.RemoveLeftovers(ctx, s.Config, t.Log)
		if err == nil {
			t.Log.Info("removed what the worker had left", "sessions", sessions)
		}
		return err
	}
	var listener net.Listener
	if s.metricsListen != "" {
		if listener, err = net.Listen("tcp", s.metricsListen); err != nil {
			return fmt.Errorf("%w; choose another address with --metrics-listen", err)
		}
		defer listener.Close()
	}
	w, err := worker.Open(ctx, s.Config, t)
	if err != nil {
		return daemon.UnlessStopped(ctx, err)
	}
	if listener != nil {
		defer t.ServeProbes(listener, w.Ready)()
	}
	return w.Run(ctx, hurry)
}
