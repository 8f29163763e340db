//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/sandq/sandq/api"
)

// conversation is a session that lasts as long as a test.
type conversation struct {
	*stack
	t  *testing.T
	id string
}

func converse(t *testing.T, request string) conversation {
	t.Helper()
	s := shared(t)
	c := conversation{s, t, decode[api.Session](t, s.call(t, "POST /v1/sessions", request)).ID}
	t.Cleanup(func() { s.call(t, "DELETE /v1/sessions/"+c.id, "") })
	return c
}

func (c conversation) in(request api.JobRequest) api.JobRequest {
	request.Session = c.id
	return request
}

func (c conversation) do(request api.JobRequest) *api.Job {
	c.t.Helper()
	return c.run(c.t, c.in(request))
}

// prints runs a job that must succeed with this stdout.
func (c conversation) prints(request api.JobRequest, stdout string) *api.Job {
	c.t.Helper()
	job := c.do(request)
	expect(c.t, job, api.StatusSucceeded, stdout)
	return job
}

func within(seconds float64, request api.JobRequest) api.JobRequest {
	request.Limits.TimeoutS = seconds
	return request
}

func TestSessionKeepsFilesAndProcessesButNotShellState(t *testing.T) {
	c := converse(t, `{"env": {"OWN": "session"}, "user": "1000"}`)
	c.prints(shell("echo kept > file; mkdir sub; cd sub; export OWN=changed; sleep 300 & id -u"), "1000\n")
	c.prints(shell("cat file; pwd; echo $OWN; pgrep -c sleep"), "kept\n/work\nsession\n1\n")
	c.prints(api.JobRequest{Shell: new("pwd; echo $OWN; id -u; cat ../more"), Cwd: "sub", User: "root", Env: map[string]string{"OWN": "job"},
		Files: map[string]api.File{"more": {Text: new("more\n")}}}, "/work/sub\njob\n0\nmore\n")
	for range 2 {
		c.prints(api.JobRequest{Code: new("echo $0"), Language: "bash"}, "main.sh\n")
	}
	c.prints(api.JobRequest{Code: new("echo mine > new; mv new $0"), Language: "bash"}, "")
	c.prints(shell("cat main.sh"), "mine\n")
	expect(t, c.run(t, shell("ls; pgrep sleep; true")), api.StatusSucceeded, "")
	converse(t, "{}").prints(shell("ls; pgrep sleep; true"), "")
}

func TestServerStartedWithAmpersandLivesOnAndItsOutputGoesNowhere(t *testing.T) {
	c := converse(t, "{}")
	if job := c.do(shell("(while head -c 100000 /dev/zero && head -c 100000 /dev/zero >&2; do echo >> rounds; sleep 0.01; done) &")); job.Status != api.StatusSucceeded {
		t.Fatalf("got %+v", job.JobInfo)
	}
	if job := c.prints(within(60, shell(": > rounds; until [ $(wc -l < rounds) -gt 3 ]; do sleep 0.01; done; echo alive")), "alive\n"); job.Stderr != "" {
		t.Errorf("stderr has %.100q", job.Stderr)
	}
}

func TestNoScriptHarmsTheSession(t *testing.T) {
	c := converse(t, "{}")
	for _, step := range []struct {
		script, stdout string
		code           int
	}{
		{"set -eu; false", "", 1}, {"exit 3", "", 3}, {"cat <<END\nhere\nEND", "here\n", 0}, {`echo "open`, "", 2},
		{"kill -9 1; kill -9 -1; kill -9 $$", "", 137}, {"cat", "", 0}, {"no-such-tool", "", 127}, {"echo ok", "ok\n", 0},
	} {
		if job := c.do(shell(step.script)); job.ExitCode == nil || *job.ExitCode != step.code || job.Stdout != step.stdout {
			t.Errorf("%s: got %+v", step.script, job)
		}
	}
	if job := c.do(api.JobRequest{Argv: []string{"true"}, Cwd: "missing"}); job.Status != api.StatusError || job.Error.Code != api.CodeCwdNotFound {
		t.Errorf("got %+v", job)
	}
}

func TestSessionJobsRunOneAtATimeInOrder(t *testing.T) {
	c := converse(t, "{}")
	var calls sync.WaitGroup
	for n := range 10 {
		calls.Go(func() {
			job, err := c.Run(t.Context(), c.in(shell(fmt.Sprintf("mkdir lock; sleep 0.02; rmdir lock; echo %d; exit %[1]d", n))))
			if err != nil || job.Stdout != fmt.Sprintln(n) || job.Stderr != "" || *job.ExitCode != n {
				t.Errorf("call %d: got %+v, %v", n, job, err)
			}
		})
	}
	calls.Wait()
	for n := range 10 {
		c.submit(t, c.in(shell(fmt.Sprint("printf ", n, " >> order"))))
	}
	c.prints(shell("cat order"), "0123456789")
}

func TestLimitsKillOnlyTheJobsOwnProcesses(t *testing.T) {
	c := converse(t, `{"limits": {"memory_mb": 64}}`)
	c.prints(shell("setsid sleep 1000 &"), "")
	const stubborn = "setsid sleep 777 & trap '' TERM; while :; do :; done"
	byCPU := shell(stubborn)
	byCPU.Limits.CPUTimeS = 0.1
	for _, request := range []api.JobRequest{within(0.3, shell(stubborn)), byCPU} {
		expect(t, c.do(request), api.StatusTimedOut, "")
	}
	if job := decode[api.Job](t, c.call(t, "POST /v1/jobs/"+c.start(t, c.in(shell(stubborn)))+"/cancel?wait=60s", "")); job.Status != api.StatusCanceled {
		t.Errorf("got %+v", job)
	}
	expect(t, c.do(shell(`python3 -c 'b"x" * (200 << 20)'`)), api.StatusOutOfMemory, "")
	c.prints(shell("ps -C sleep -o args="), "sleep 1000\n")
}

func TestDeletingASessionEndsItsJobsWithATypedError(t *testing.T) {
	c := converse(t, "{}")
	running, waiting := c.start(t, c.in(shell("sleep 300"))), c.submit(t, c.in(shell("true")))
	decode[api.Session](t, c.call(t, "DELETE /v1/sessions/"+c.id, ""))
	for id, want := range map[string]api.Status{running: api.StatusCanceled, waiting: api.StatusError} {
		if job := c.wait(t, id); job.Status != want || job.Error == nil || job.Error.Code != api.CodeSessionEnded {
			t.Errorf("got %+v; want %s", job, want)
		}
	}
}

func TestSnapshotWaitsForTheRunningJob(t *testing.T) {
	c := converse(t, "{}")
	c.start(t, c.in(shell("sleep 0.3; echo whole > file")))
	snapshot := decode[api.Snapshot](t, c.call(t, "POST /v1/sessions/"+c.id+"/snapshot", ""))
	expect(t, c.run(t, api.JobRequest{Argv: []string{"cat", "file"}, Snapshot: snapshot.ID}), api.StatusSucceeded, "whole\n")
}

func TestSessionJobsBuildAndReturnOutputs(t *testing.T) {
	c := converse(t, `{"template": "builder"}`)
	request := built("echo 'echo ran | tee out' > program")
	request.Outputs = []string{"out"}
	if job := c.prints(request, "ran\n"); job.Build == nil || artifacts(t, c.stack, job)["out"] != "0644 ran\n" {
		t.Errorf("got %+v", job)
	}
}

func TestPythonStatePersistsAndEachJobGetsItsValue(t *testing.T) {
	c := converse(t, "{}")
	c.prints(shell("echo 'x = 5' > local.py; echo 'raise SystemExit' > json.py"), "")
	if job := c.prints(python("import local\nk = 7\nNone"), ""); job.Value != nil || job.Result != nil || job.StateReset {
		t.Errorf("got %+v", job.Evaluation)
	}
	if job := c.prints(python("print(k, __name__)\n'é' * 2, k * local.x"), "7 __main__\n"); job.Value == nil || *job.Value != "('éé', 35)" {
		t.Errorf("got %+v", job.Evaluation)
	}
	job := c.prints(python("result = {'big': 10**30, 1: {2}, 'nan': float('nan'), 'other': range(3)}"), "")
	want := `{"big":1000000000000000000000000000000,"1":[2],"nan":null,"other":"range(0, 3)"}`
	for _, job := range []*api.Job{job, c.wait(t, job.ID)} {
		if got, _ := json.Marshal(job.Result); string(got) != want {
			t.Errorf("result is %s", got)
		}
	}
	if job := c.prints(python("k"), ""); job.Result != nil {
		t.Errorf("an earlier job's result came again: %s", job.Result)
	}
	own := python("import os; print(os.environ.get('OWN'), os.getcwd())")
	c.prints(api.JobRequest{Code: own.Code, Env: map[string]string{"OWN": "job"}, Cwd: "/tmp"}, "job /tmp\n")
	c.prints(own, "None /work\n")
}

func TestPythonExceptionIsStructuredAndKeepsTheState(t *testing.T) {
	c := converse(t, "{}")
	c.prints(python("def divide(n):\n    return 1 / n"), "")
	job := c.do(python("k = 7\ndivide(0)"))
	const traceback = "Traceback (most recent call last):\n  File \"<job 2>\", line 2, in <module>\n    divide(0)\n"
	if e := job.Exception; job.Status != api.StatusFailed || *job.ExitCode != 1 || e == nil || e.Type != "ZeroDivisionError" || e.Message != "division by zero" ||
		!strings.HasPrefix(e.Traceback, traceback) || !strings.Contains(e.Traceback, "return 1 / n") || job.Stderr != e.Traceback {
		t.Errorf("got %+v, %+v", job, e)
	}
	if job := c.do(python("k = 8\nif")); job.Exception == nil || job.Exception.Type != "SyntaxError" {
		t.Errorf("got %+v", job)
	}
	c.prints(python("print(k)"), "7\n")
}

func TestPythonTimeoutInterruptsFirstAndKillsOnlyIfItMust(t *testing.T) {
	c := converse(t, "{}")
	c.prints(python("import os, signal, subprocess; k = 7; daemon = subprocess.Popen(['sleep', '1000'])"), "")
	for _, code := range []string{"while True: pass", "os.system('sleep 777')"} {
		if job := c.do(within(0.3, python(code))); job.Status != api.StatusTimedOut || job.StateReset {
			t.Errorf("%s: got %+v", code, job)
		}
		c.prints(python("print(k); signal.signal(signal.SIGINT, signal.SIG_IGN)"), "7\n")
	}
	c.prints(python("import threading; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])"), "")
	if job := c.do(within(0.1, python("while True: pass"))); job.Status != api.StatusTimedOut || !job.StateReset {
		t.Errorf("got %+v", job)
	}
	c.prints(python("print('k' in dir())"), "False\n")
	c.prints(shell("ps -C sleep -o args="), "sleep 1000\n")
}

func TestPythonSurvivesInputExitAndChildren(t *testing.T) {
	c := converse(t, "{}")
	c.prints(python("import os, subprocess, sys; k = 7"), "")
	if job := c.do(python("input()")); job.Exception == nil || job.Exception.Type != "EOFError" {
		t.Errorf("got %+v", job)
	}
	c.prints(api.JobRequest{Code: new("print(input())"), Stdin: "first\nunread\n"}, "first\n")
	for code, want := range map[string]int{"sys.exit(3)": 3, "exit()": 0, "sys.exit('why')": 1, "sys.stdout.close()": 0} {
		if job := c.do(python(code)); *job.ExitCode != want || job.Exception != nil {
			t.Errorf("%s: got %+v", code, job)
		}
	}
	c.prints(python("subprocess.run(['echo', 'child']); print(repr(sys.stdin.read()))"), "child\n''\n")
	c.prints(python("if os.fork(): os.wait()\nelse: print('fork')"), "fork\n")
	c.prints(python("import multiprocessing\ndef add(n): return n + k\nwith multiprocessing.Pool(1) as p: print(p.map(add, [1]))"), "[8]\n")

	if job := c.do(python("os._exit(9)")); *job.ExitCode != 9 || !job.StateReset {
		t.Errorf("got %+v", job)
	}
	c.prints(python("import subprocess; k = 8; busy = subprocess.Popen(['sha256sum', '/dev/zero'])"), "")
	c.prints(api.JobRequest{Argv: []string{"sh", "-c", "pkill -f 'no[d]e|a[p]p|ser[v]e'; true"}}, "")
	if job := c.prints(python("import time; time.sleep(0.3); print(k, busy.poll())"), "8 None\n"); job.CPUMS > 100 {
		t.Errorf("the job was charged %g ms for an earlier job's process", job.CPUMS)
	}
	c.prints(shell("pkill -9 python3; while pgrep python3; do :; done >/dev/null"), "")
	if job := c.prints(python("print('k' in dir())"), "False\n"); !job.StateReset {
		t.Error("the job was not told that the interpreter had died")
	}
}
