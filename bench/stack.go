//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/devstack"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/internal/retry"
)

// callers is how many requests are under way in a sustained measurement.
var callers = 8 * cores

// stack is a private Redis, NATS and containerd, with the built dispatcher and
// worker as processes of their own, on their default settings.
type stack struct {
	*client.Client
	dir, socket        string
	url, natsURL       string
	token              string
	redis              devstack.Redis
	redisServer        *devstack.Process
	dispatcher, worker *devstack.Process
	// env leads sandq's programs to this stack, and to no other.
	env []string
}

// startStack returns once a job has run. The stack ends with the scenario.
func (b *bench) startStack(ctx context.Context, workerArgs ...string) (*stack, error) {
	s, err := b.startServers(ctx)
	if err != nil {
		return nil, err
	}
	containerd := devstack.Containerd{Dir: s.path("containerd")}
	s.socket = containerd.Socket()
	b.onEnd(containerd.RemoveState)
	if _, err := b.keep(containerd.Start(ctx)); err != nil {
		return nil, err
	}
	workerArgs = append(workerArgs, "--dir", s.path("worker"), "--containerd", s.socket)
	// A worker leaves its sessions running when it stops, and an interrupted scenario may not have ended them all.
	b.onEnd(func() error { return b.removeLeftovers(s, workerArgs) })
	s.worker, err = b.startDaemon(ctx, s, "worker", func(ctx context.Context) error {
		if workers, err := s.Workers(ctx); err != nil || len(workers) > 0 {
			return err
		}
		return errors.New("it has not registered")
	}, workerArgs...)
	if err != nil {
		return nil, err
	}
	return s, s.awaitTemplate(ctx, api.DefaultTemplate)
}

func (b *bench) removeLeftovers(s *stack, workerArgs []string) error {
	cmd := exec.Command(b.program("worker"), append([]string{"--remove-leftovers"}, workerArgs...)...)
	cmd.Env = s.env
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("remove what the worker has left: %w: %s", err, output)
	}
	return nil
}

// startServers returns a stack that has neither containerd nor a worker.
func (b *bench) startServers(ctx context.Context) (_ *stack, err error) {
	s := new(stack)
	if s.dir, err = os.MkdirTemp(b.work, "stack-"); err != nil {
		return nil, err
	}
	var ports [3]int
	for i := range ports {
		for ports[i] == 0 || slices.Contains(ports[:i], ports[i]) {
			if ports[i], err = devstack.FreePort(); err != nil {
				return nil, err
			}
		}
	}
	s.redis = devstack.Redis{Dir: s.path("redis"), Port: ports[0], Password: api.NewID()}
	nats := devstack.NATS{Dir: s.path("nats"), Port: ports[1], Token: api.NewID()}
	address, token := fmt.Sprintf("127.0.0.1:%d", ports[2]), api.NewID()
	s.url, s.natsURL, s.token = "http://"+address, nats.URL(), token
	s.env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SANDQ_") && !strings.HasPrefix(v, "SANDQ_CACHE_DIR=")
	}), "SANDQ_URL="+s.url, "SANDQ_TOKEN="+token, "SANDQ_REDIS_URL="+s.redis.URL(), "SANDQ_NATS_URL="+nats.URL())

	if s.redisServer, err = b.keep(s.redis.Start(ctx)); err != nil {
		return nil, err
	}
	stopNATS, err := nats.Start()
	if err != nil {
		return nil, err
	}
	b.onEnd(func() error { stopNATS(); return nil })
	if s.Client, err = b.connect(s, token); err != nil {
		return nil, err
	}
	free, err := hostfs.FreeBytes(s.dir)
	if err != nil {
		return nil, err
	}
	s.dispatcher, err = b.startDaemon(ctx, s, "dispatcher", func(ctx context.Context) error {
		_, err := s.Me(ctx)
		return err
	}, append([]string{"--listen", address, "--storage-mb", fmt.Sprint(free >> 21)}, b.dispatcherArgs...)...)
	return s, err
}

// connect returns a client that never retries, as a measurement must not hide a failure.
func (b *bench) connect(s *stack, token string) (*client.Client, error) {
	c, err := client.New(client.Config{URL: s.url, Token: token, Patience: -1})
	if err == nil {
		b.onEnd(func() error { c.Close(); return nil })
	}
	return c, err
}

func (b *bench) startDaemon(ctx context.Context, s *stack, name string, ready func(context.Context) error, args ...string) (*devstack.Process, error) {
	cmd := exec.Command(b.program(name), args...)
	cmd.Env = s.env
	return b.keep(devstack.StartProcess(ctx, cmd, s.path(name+".log"), ready))
}

// keep stops a process when the scenario ends.
func (b *bench) keep(p *devstack.Process, err error) (*devstack.Process, error) {
	if err == nil {
		b.onEnd(func() error { p.Stop(); return nil })
	}
	return p, err
}

func (s *stack) path(name string) string { return filepath.Join(s.dir, name) }

// awaitTemplate runs a first job, which waits until the image is built and loaded.
func (s *stack) awaitTemplate(ctx context.Context, name string) error {
	for {
		err := s.succeed(ctx, api.JobRequest{Template: name, Argv: []string{"true"}})
		if e, ok := errors.AsType[*api.Error](err); !ok || e.Code != api.CodeTemplateNotReady || !retry.Sleep(ctx, 200*time.Millisecond) {
			return err
		}
	}
}

// succeed runs a job that must succeed.
func (s *stack) succeed(ctx context.Context, request api.JobRequest) error {
	job, err := s.Run(ctx, request)
	if err == nil && job.Status != api.StatusSucceeded {
		return fmt.Errorf("job %s is %s: error %s, stderr %q", job.ID, job.Status, fmt.Sprint(job.Error), job.Stderr)
	}
	return err
}
