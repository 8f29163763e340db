//go:build linux

package runner_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func TestFilesGetTheirContentModeAndOwner(t *testing.T) {
	j := shell("bin/run; cat empty /opt/new/data; stat -c '%n %a %u:%g' . bin bin/run empty /opt /opt/new /opt/new/data").as("1000:2000").
		file("bin/run", 0o777, "#!/bin/sh\necho ran\n").file("empty", 0o400, "").file("/opt/new/data", 0o640, "a\x00\xff\n")
	run(t, j).printed(t, "ran\na\x00\xff\n"+`. 755 1000:2000
bin 755 1000:2000
bin/run 777 1000:2000
empty 400 1000:2000
/opt 755 0:0
/opt/new 755 1000:2000
/opt/new/data 640 1000:2000
`)
}

func TestFilesReplaceTheImagesAndFollowItsLinks(t *testing.T) {
	run(t, command("cat", "/etc/debian_version", "/usr/bin/new").file("/etc/debian_version", 0o644, "x").file("/bin/new", 0o644, "y")).printed(t, "xy")
}

func TestCwdAndFilesAreRelativeToTheWorkingFolder(t *testing.T) {
	const script = "pwd; cat x"
	run(t, shell(script).in("sub").file("sub/x", 0o644, "1")).printed(t, "/work/sub\n1")
	run(t, shell(script).in("/tmp").file("/tmp/x", 0o644, "2")).printed(t, "/tmp\n2")
	j := shell(script+"; touch y").file("x", 0o644, "3").as("1000")
	j.Workdir = "/made/for/it"
	run(t, j).printed(t, "/made/for/it\n3")
}

func withProgram(j *job, path string) *job {
	const code = "import sys; print(sys.argv[0], open('main.py').read()[:4])"
	j.Program = new(inputFile(path, 0o644, code))
	j.Command = func(program string) []string { return []string{"python3", program} }
	return j
}

func TestProgramNeverOverwritesAFile(t *testing.T) {
	run(t, withProgram(command(), "main.py")).printed(t, "main.py impo\n")
	run(t, withProgram(command(), "main.py").file("main.py", 0o644, "mine").file("main_1.py/x", 0o644, "")).printed(t, "main_2.py mine\n")
	run(t, withProgram(command(), "main.py").in("sub").file("sub/main.py", 0o644, "mine")).printed(t, "main_1.py mine\n")
	run(t, withProgram(command(), "/tmp/main.py").file("main.py", 0o644, "mine")).printed(t, "/tmp/main.py mine\n")
	run(t, withProgram(command(), "src/main.py").file("main.py", 0o644, "mine")).printed(t, "src/main.py mine\n")
}

func TestUserIsResolvedInTheImage(t *testing.T) {
	for user, want := range map[string]string{
		"":           "0 0 0 /root\n",
		"nobody":     "65534 65534 65534 /nonexistent\n",
		"1234":       "1234 0 0 /\n",
		"1234:users": "1234 100 100 /\n",
		"16777215":   "16777215 0 0 /\n",
	} {
		run(t, shell("touch mine && echo $(id -u) $(id -g) $(id -G) $HOME").as(user)).printed(t, want)
	}
	run(t, command("touch", "/etc/x").as("1234")).ended(t, api.StatusFailed, 1).complained(t, "Permission denied")
}

func TestJobThatCannotBeStagedIsRefusedByName(t *testing.T) {
	for name, c := range map[string]struct {
		job     *job
		code    api.Code
		mention string
	}{
		"missing cwd":        {command("true").in("nowhere"), api.CodeCwdNotFound, "/work/nowhere"},
		"cwd is a file":      {command("true").in("/etc/passwd"), api.CodeCwdNotFound, "/etc/passwd"},
		"cwd is closed":      {command("true").in("/proc/tty/driver"), api.CodeCwdNotFound, "/proc/tty/driver"},
		"cwd is the guest's": {command("true").in("/proc/self/fd"), api.CodeCwdNotFound, "/proc/self/fd"},
		"unknown user":       {command("true").as("ghost"), api.CodeUnknownUser, "ghost"},
		"unknown group":      {command("true").as("0:ghosts"), api.CodeUnknownUser, "ghosts"},
		"id out of range":    {command("true").as("2147483648"), api.CodeUnknownUser, "2147483647"},
		"file over a folder": {command("true").file("/etc", 0o644, "x").file("next", 0o644, "y"), api.CodeFileNotWritten, "/etc"},
		"file inside a file": {command("true").file("/etc/passwd/x", 0o644, "x"), api.CodeFileNotWritten, "not a directory"},
		"file in /proc":      {command("true").file("/proc/1/comm", 0o644, "x"), api.CodeFileNotWritten, "/proc"},
		"file in /dev":       {command("true").file("/dev/shm/x", 0o644, "x"), api.CodeFileNotWritten, "/dev"},
		"file beyond the disk": {
			command("true").file("big", 0o644, strings.Repeat("x", 9<<20)).limit(api.Limits{DiskMB: 8}), api.CodeFileNotWritten, "disk is full",
		},
	} {
		t.Run(name, func(t *testing.T) {
			refused(t, sharedSandbox(t), c.job, c.code, c.mention)
			run(t, command("ls", "-A")).printed(t, "")
		})
	}
}

func TestInputThatCannotBeReadLeavesTheSandboxUsable(t *testing.T) {
	gone := errors.New("the blob is gone")
	unopenable, short := command("true").file("a", 0o644, "x"), command("true").file("a", 0o644, "x")
	unopenable.Files[0].Open = func(context.Context) (io.ReadCloser, error) { return nil, gone }
	short.Files[0].Size++
	s := sharedSandbox(t)
	for range 15 { // the abandoned request races the next one
		for j, want := range map[*job]error{unopenable: gone, short: io.EOF} {
			if err := s.Stage(t.Context(), &j.Job); !errors.Is(err, want) {
				t.Fatalf("want %v, got %v", want, err)
			}
			testenv.Must(t, s.Reset(t.Context()))
			runIn(t, s, command("ls", "-A")).printed(t, "")
		}
	}
}
