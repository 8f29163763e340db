//go:build linux

package soak_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/hostfs"
	"github.com/sandq/sandq/test/fleet/noise"
)

// fillDisk has two sessions each try to write more than the worker's whole disk.
func (s *soak) fillDisk(t *testing.T) {
	ctx, free := t.Context(), func() int64 { return must(hostfs.FreeBytes(s.Workers[0].Dir))(t) }
	before, limits := free(), api.Limits{DiskMB: 4 * workerDiskMB, MemoryMB: 512}
	sessions := []string{openSession(t, s.heavy, limits), openSession(t, s.heavy, limits)}
	for _, session := range sessions {
		job := must(s.heavy.Run(ctx, inSession(session, fmt.Sprint("write ", 2*workerDiskMB<<20))))(t)
		// The lack of room is not the job's own doing, so it gets no verdict.
		if job.Status != api.StatusLost || !strings.Contains(job.Stderr, "no space left") {
			t.Fatalf("the job is %+v, with %q", job.JobInfo, job.Stderr)
		}
	}

	// Every acknowledged write can be read back.
	request := jobOf("write 2000000")
	request.Outputs = []string{"noise"}
	if file := succeed(t, s.light, request).Outputs["noise"]; file.Blob != api.Digest(noise.Bytes(2_000_000)) {
		t.Errorf("the light tenant's file is %+v", file)
	}
	written := must(s.heavy.Files(sessions[0]).ReadFile(ctx, "noise", api.FileRange{}))(t)
	if want, _ := io.ReadAll(io.LimitReader(noise.Reader(2*workerDiskMB<<20), int64(len(written)))); len(written) < workerDiskMB<<20/3 || !bytes.Equal(written, want) {
		t.Errorf("the heavy tenant's file has %d bytes, which are too few or wrong", len(written))
	}

	for _, session := range sessions {
		must(s.heavy.Files(session).Remove(ctx, "noise", false))(t)
	}
	s.Eventually("the host has the space back", func() bool { return free() > before-48<<20 })
}

// growSessions has five sessions that together want more than the worker has.
func (s *soak) growSessions(t *testing.T) {
	const eachMB = 220
	var sessions, jobs []string
	for range 5 {
		sessions = append(sessions, openSession(t, s.heavy, api.Limits{MemoryMB: 512}))
	}
	for _, session := range sessions {
		job := inSession(session, fmt.Sprint("grow ", eachMB), "sleep 1h")
		job.Background = true
		jobs = append(jobs, must(s.heavy.Submit(t.Context(), job))(t).ID)
	}
	const fit = sessionMemoryMB / eachMB
	count := func(status api.Status) (n int) {
		for _, id := range jobs {
			if must(s.heavy.Info(t.Context(), id))(t).Status == status {
				n++
			}
		}
		return n
	}
	s.Eventually("the processes that do not fit the budget are killed", func() bool { return count(api.StatusLost) >= len(jobs)-fit })
	if left := count(api.StatusRunning); left == 0 {
		t.Errorf("no process is left, though %d fit", fit)
	}
	oneShot := jobOf("grow 450")
	oneShot.Limits.MemoryMB = workerMemoryMB - sessionMemoryMB
	succeed(t, s.light, oneShot)
}

// readSlowly asks for a large result many times, and reads only the first line of each reply.
func (s *soak) readSlowly(t *testing.T) {
	const size = 60 << 20
	large := jobOf(fmt.Sprint("repeat ", size))
	large.Limits.OutputBytes = size
	heavy := must(s.heavy.Submit(t.Context(), large))(t).ID
	s.Eventually("the job has succeeded", func() bool { return must(s.heavy.Info(t.Context(), heavy))(t).Status == api.StatusSucceeded })
	begun := make(chan string, 16)
	for range cap(begun) {
		conn := must(net.Dial("tcp", s.Dispatchers[0].Addr))(t)
		defer conn.Close()
		must(fmt.Fprintf(conn, "GET /v1/jobs/%s HTTP/1.1\r\nHost: sandq\r\nAuthorization: Bearer %s\r\n\r\n", heavy, s.heavyToken))(t)
		go func() {
			status, _ := bufio.NewReader(conn).ReadString('\n')
			begun <- status
		}()
	}
	if status := <-begun; !strings.Contains(status, "200 OK") {
		t.Fatalf("a reply begins with %q", status)
	}
	if job := succeed(t, s.light, large); len(job.Stdout) != size {
		t.Errorf("the light tenant got %d bytes", len(job.Stdout))
	}
}
