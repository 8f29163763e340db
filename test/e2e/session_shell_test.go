//go:build linux

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/testenv"
)

// keyboard is a user at a real terminal, on which the CLI runs.
type keyboard struct {
	t           *testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	modes       unix.Termios
	screen      chan []byte
	unseen      string
}

func (s *stack) atTerminal(t *testing.T, args ...string) *keyboard {
	k := &keyboard{t: t, cmd: s.command(t, "cmd/sandq", args...), screen: make(chan []byte, 1024)}
	var err error
	k.master, k.tty, err = pty.Open()
	testenv.Must(t, err)
	k.resize(30, 100)
	k.modes = k.presentModes()
	k.cmd.Env = append(k.cmd.Env, "TERM=dumb")
	k.cmd.Stdin, k.cmd.Stdout, k.cmd.Stderr = k.tty, k.tty, k.tty
	k.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	testenv.Must(t, k.cmd.Start())
	go func() {
		defer close(k.screen)
		for {
			piece := make([]byte, 4096)
			n, err := k.master.Read(piece)
			if err != nil {
				return
			}
			k.screen <- piece[:n]
		}
	}()
	t.Cleanup(func() {
		_, _, _ = k.cmd.Process.Kill(), k.cmd.Wait(), k.tty.Close()
		for range k.screen { //nolint:revive // it ends when the terminal has no other user
		}
		_ = k.master.Close()
	})
	return k
}

func (k *keyboard) presentModes() unix.Termios {
	modes, err := unix.IoctlGetTermios(int(k.master.Fd()), unix.TCGETS)
	testenv.Must(k.t, err)
	return *modes
}

func (k *keyboard) resize(rows, cols uint16) {
	testenv.Must(k.t, pty.Setsize(k.master, &pty.Winsize{Rows: rows, Cols: cols}))
}

func (k *keyboard) press(keys string) {
	_, err := k.master.WriteString(keys)
	testenv.Must(k.t, err)
}

// see waits for new output that matches, and returns the last group.
func (k *keyboard) see(pattern string) string {
	k.t.Helper()
	var match []int
	defer func() {
		if match == nil {
			k.t.Logf("the screen has %q", k.unseen)
		}
	}()
	testenv.Eventually(k.t, "the terminal shows "+pattern, func() bool {
		for len(k.screen) > 0 {
			k.unseen += string(<-k.screen)
		}
		match = regexp.MustCompile(pattern).FindStringSubmatchIndex(k.unseen)
		return match != nil
	})
	group := k.unseen[match[len(match)-2]:match[len(match)-1]]
	k.unseen = k.unseen[match[1]:]
	return group
}

// ends checks the exit code, and that the terminal is as it was.
func (k *keyboard) ends(code int) {
	k.t.Helper()
	_ = k.cmd.Wait()
	if got := k.cmd.ProcessState.ExitCode(); got != code || k.presentModes() != k.modes {
		k.t.Errorf("got exit %d and the modes %+v, want %d and %+v", got, k.presentModes(), code, k.modes)
	}
}

const prompt = `[#$] `

func TestShellIsARealTerminal(t *testing.T) {
	s := newLiveSession(t)
	k := s.atTerminal(t, "shell", s.id)
	k.see(prompt)
	k.press("stty size; echo typed >note; kept=7\r")
	k.see("30 100")
	k.resize(41, 77)
	k.press(`sh -c 'until stty size | grep "^41"; do sleep 0.02; done; exec sleep 777'` + "\r")
	k.see("41 77")
	k.press("\x03")
	k.see(prompt)
	k.press("echo code=$?\r")
	k.see("code=130")
	expect(t, s.do("cat note"), api.StatusSucceeded, "typed\n")

	k.press("~.")
	job := k.see(`--attach (\w+)"`)
	k.ends(0)
	k = s.atTerminal(t, "shell", "--attach", job)
	k.see("code=130")
	k.press("exit $kept\r")
	k.ends(7)
}

func TestAShellThatIsStoppedLeavesNothing(t *testing.T) {
	s, mark := newLiveSession(t), api.NewID()
	for _, args := range [][]string{{"shell", s.id}, {"shell", "--label", "mark=" + mark}} {
		k := s.atTerminal(t, args...)
		k.see(prompt)
		testenv.Must(t, k.cmd.Process.Signal(syscall.SIGTERM))
		k.ends(130)
	}
	jobs, err := s.SessionJobs(t.Context(), s.id, client.ListOptions{})
	testenv.Must(t, err)
	if job := s.wait(t, jobs.Jobs[0].ID); job.Status != api.StatusCanceled {
		t.Errorf("the shell's job is %s", job.Status)
	}
	var newest api.Session
	testenv.Must(t, json.Unmarshal([]byte(s.sandq(t, "session", "list", "--json", "-n", "1").stdout), &newest))
	if newest.Labels["mark"] != mark || newest.State != api.SessionEnded {
		t.Errorf("the temporary session is %+v", newest)
	}
}

func TestShellEndsWithAPipedInput(t *testing.T) {
	s := newLiveSession(t)
	cmd := s.command(t, "cmd/sandq", "shell", s.id)
	cmd.Stdin = strings.NewReader("echo $((6 * 7)); (exit 3)\n")
	if got := finish(t, cmd); got.code != 3 || !strings.Contains(got.stdout, "42\r\n") {
		t.Errorf("got %+v", got)
	}
}

func TestSessionCommands(t *testing.T) {
	s, key := shared(t), api.NewID()
	says := func(pattern string, args ...string) []string {
		t.Helper()
		got := s.sandq(t, args...)
		if got.code != 0 || !regexp.MustCompile(pattern).MatchString(got.stdout) {
			t.Fatalf("%v: got %+v, want %s", args, got, pattern)
		}
		return strings.Fields(got.stdout)
	}
	const oneID = `^[\w-]+\n$`
	id := says(oneID, "session", "create", "--key", key, "--env", "WORD=kept", "--idle-timeout", "1h")[0]
	s.adoptSession(t, id)
	job := says(oneID, "run", "--session", id, "--background", "--shell", "cat >note; echo $WORD >>note")[0]
	feed := s.command(t, "cmd/sandq", "job", "stdin", "--close", job)
	feed.Stdin = strings.NewReader("fed\n")
	if got := finish(t, feed); got.code != 0 {
		t.Fatalf("got %+v", got)
	}
	s.wait(t, job)
	says(job+" +succeeded", "session", "jobs", id)
	says("expires +never\nwhen idle +kill after 1h", "session", "set", id, "--ttl", "0", "--on-idle", "kill")
	says("^paused\n$", "session", "pause", id)
	says("^active\n$", "session", "resume", id)
	says("^parked\n$", "session", "release", id)
	says("^"+id+"\n$", "session", "create", "--key", key)
	says("^fed\nkept\n$", "run", "--snapshot", says(oneID, "session", "snapshot", id)[0], "cat", "note")
	fork := s.adoptSession(t, says(oneID, "session", "fork", id)[0])
	says("^ended\n$", "session", "delete", id)
	says("reason +deleted", "session", "get", id)
	says("^fed\nkept\n$", "run", "--session", fork.id, "cat", "note")

	for want, args := range map[string][]string{
		"session_ended": {"shell", id}, "--key is empty": {"session", "create", "--key", ""}, "--session is empty": {"run", "--session", "", "true"},
		"give --ttl": {"session", "set", id}, "[LOCAL:]PORT": {"session", "forward", id, "80:x"}, "does not go with SESSION": {"shell", id, "--ttl", "1"},
	} {
		if got := s.sandq(t, args...); got.code != 125 || !strings.Contains(got.stderr, want) {
			t.Errorf("%v: got %+v, want %q", args, got, want)
		}
	}
}
