//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

const setupTemplates = `templates:
  default: {pool: {min: 0}}
  prepared: &prepared
    image: {tarball: %[1]q}
    group: pair
    env: {WHO: template}
    setup_env: {TOKEN: very-secret}
    setup_network: {allow: [%[2]q]}
    user: "1000"
    workdir: /home/app
    setup:
      - %[3]q
      - |
        cd /opt
        head -c 8 /dev/urandom | od -x > random
        echo "$WHO $TOKEN $(id -u)" > seen
        echo tool > tool; chown 7:8 tool; chmod 4750 tool; ln tool hard; ln -s tool soft; mkfifo pipe
        truncate -s 3M sparse; echo middle | dd of=sparse bs=1M seek=1 conv=notrunc status=none
        rm /usr/bin/yes
        rm -r /etc/dpkg; mkdir /etc/dpkg; touch /etc/dpkg/only
    pool: {min: 1} # so both it and its twin ask for the setup before any worker is there
  twin: {<<: *prepared, limits: {timeout_s: 77}}
  broken: &plain
    image: {tarball: %[1]q}
    setup_env: {TOKEN: very-secret}
    setup_network: none
    setup: ["seq -s, 9999; echo no $TOKEN >&2; false; echo on", "echo never"]
    pool: {min: 0}
  slow: {<<: *plain, setup: ["echo began; sleep 300"], setup_limits: {timeout_s: 3}}
  pipless: {<<: *plain, setup: [], python_packages: [six], setup_env: {PYTHONHOME: /none}} # its Python finds no module
  layered: {<<: *plain, image: sandq.local/debian, setup: ["echo layered > /name"]}
  imported: {image: "sandq.local/team/app:1", images: ["sandq.local/task-*"], pool: {min: 0}}
`

// failure returns why a template takes no job.
func (s *stack) failure(t *testing.T, template string, code api.Code) (failure api.Error) {
	t.Helper()
	testenv.Eventually(t, "the template has settled", func() bool {
		r := s.call(t, "POST /v1/jobs", `{"argv": ["true"], "template": "`+template+`"}`)
		if bytes.Contains(r.body, []byte(api.CodeTemplateNotReady)) {
			return false
		}
		failure = r.refusal(t, code)
		return true
	})
	return failure
}

func TestSetupsAndImports(t *testing.T) {
	source := newSite(t)
	tarball, err := testenv.DefaultImage()
	testenv.Must(t, err)
	s := private(t, fmt.Sprintf(setupTemplates, tarball, source.address, source.get("/fetched")+" > /opt/fetched"))

	t.Run("a setup runs once for all workers and templates", func(t *testing.T) {
		stop := s.addWorker(t, "pair", "first")
		const look = `touch own; cd /opt; cat fetched seen; stat -c '%n %u:%g %a %h %F' tool hard soft pipe; tr -d '\0' < sparse; stat -c %s sparse
ls /etc/dpkg /usr/bin/yes 2>/dev/null; echo "[$TOKEN$http_proxy]"; cat random >&2`
		const want = "/fetched\ntemplate very-secret 0\ntool 7:8 4750 2 regular file\nhard 7:8 4750 2 regular file\nsoft 0:0 777 1 symbolic link\npipe 0:0 644 1 fifo\n" +
			"middle\n3145728\n/etc/dpkg:\nonly\n[]\n"
		first := s.run(t, under("prepared", shell(look)))
		expect(t, first, api.StatusSucceeded, want)
		stop()
		s.addWorker(t, "pair", "second")
		second := s.run(t, under("twin", shell(look)))
		expect(t, second, api.StatusSucceeded, want)
		if first.Worker == second.Worker || first.Stderr != second.Stderr || first.ImageDigest != second.ImageDigest || source.requests.Load() != 1 {
			t.Errorf("after %d setups, got %+v and %+v", source.requests.Load(), first, second)
		}
		if bare := s.run(t, shell("ls /opt")); bare.Stdout != "" || bare.ImageDigest == first.ImageDigest {
			t.Errorf("the bare image has %q and the digest %s", bare.Stdout, bare.ImageDigest)
		}
	})
	t.Run("a setup that fails shows why, and no job runs", func(t *testing.T) {
		for template, want := range map[string]string{
			"broken":  "9999\nno $TOKEN\nsandq: command 1 of setup ended with the exit code 1",
			"slow":    "passed its time limit (setup_limits.timeout_s is 3)",
			"pipless": "python_packages needs an image with python3, and with pip or ensurepip",
		} {
			if failure := s.failure(t, template, api.CodeSetupFailed); !strings.Contains(failure.Message, want) || len(failure.Message) > 2200 {
				t.Errorf("%s failed with %s", template, failure.Message)
			}
		}
		s.call(t, "POST /v1/sessions", `{"template": "broken"}`).refusal(t, api.CodeSetupFailed)
	})

	named := func(text string) testenv.Image {
		return testenv.NewImage(t, testenv.ImageConfig{}, testenv.Probe(t, "/bin/probe"), testenv.ImageFile{Path: "/name", Content: text})
	}
	probe := api.JobRequest{Template: "imported", Argv: []string{"probe", "/name"}}
	prints := func(t *testing.T, got outcome, stdout string) {
		t.Helper()
		if got.code != 0 || got.stdout != stdout {
			t.Fatalf("got %+v; want %q", got, stdout)
		}
	}
	t.Run("a template follows its import", func(t *testing.T) {
		s.failure(t, "imported", api.CodeImageNotFound)
		prints(t, s.sandq(t, "image", "import", "team/app:1", testenv.DockerTarball(t, named("one"))), "sandq.local/team/app:1\n")
		expect(t, s.run(t, probe), api.StatusSucceeded, "one\n")
		archive, err := os.ReadFile(testenv.OCITarball(t, named("two")))
		testenv.Must(t, err)
		piped := s.command(t, "cmd/sandq", "image", "import", "sandq.local/team/app:1")
		piped.Stdin = bytes.NewReader(archive)
		prints(t, finish(t, piped), "sandq.local/team/app:1\n")
		expect(t, s.run(t, probe), api.StatusSucceeded, "two\n")

		s.call(t, "PUT /v1/images/team%2Fapp:1", string(archive[:len(archive)/2])).refusal(t, api.CodeInvalidImage)
		s.call(t, "PUT /v1/images/Team", string(archive)).refusal(t, api.CodeInvalidRequest)
		s.call(t, "DELETE /v1/images/team%2Fapp:1", "").refusal(t, api.CodeImageInUse)
		expect(t, s.run(t, probe), api.StatusSucceeded, "two\n")
	})
	t.Run("a setup can start from an import", func(t *testing.T) {
		prints(t, s.sandq(t, "image", "import", "debian", tarball), "sandq.local/debian:latest\n")
		expect(t, s.run(t, under("layered", shell("cat /name"))), api.StatusSucceeded, "layered\n")
	})
	t.Run("a job names an import, and its session keeps it", func(t *testing.T) {
		prints(t, s.sandq(t, "image", "import", "task-1", testenv.DockerTarball(t, named("task"))), "sandq.local/task-1:latest\n")
		own := probe
		own.Image = "sandq.local/task-1"
		expect(t, s.other.run(t, own), api.StatusSucceeded, "task\n")
		s.call(t, "POST /v1/jobs", `{"argv": ["x"], "template": "imported", "image": "sandq.local/debian"}`).refusal(t, api.CodeImageNotAllowed)
		c := conversation{s, t, decode[api.Session](t, s.call(t, "POST /v1/sessions", `{"template": "imported", "image": "sandq.local/task-1"}`)).ID}
		if listed := s.sandq(t, "image", "list").stdout; strings.Count(listed, "sandq.local/") != 3 || !strings.Contains(listed, "linux/") {
			t.Errorf("the list is\n%s", listed)
		}

		prints(t, s.sandq(t, "image", "remove", "task-1"), "")
		s.call(t, "DELETE /v1/images/task-1", "").refusal(t, api.CodeImageNotFound)
		s.call(t, "POST /v1/jobs", `{"argv": ["x"], "template": "imported", "image": "sandq.local/task-1"}`).refusal(t, api.CodeImageNotFound)
		conversation{s, t, decode[api.SessionList](t, c.ask("POST /fork", `{"keys": ["fork"]}`)).Sessions[0].ID}.prints(probe, "task\n")
	})
}
