//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

func TestTemplatesComeFromRegistriesAndTarballs(t *testing.T) {
	registry := testenv.StartRegistry(t)
	base := testenv.NewImage(t, testenv.ImageConfig{Env: []string{"PATH=/tools", "A=image", "B=image"}, WorkingDir: "/srv", User: "7:8"},
		testenv.Probe(t, "/tools/probe"))
	named := func(name string) testenv.Image {
		return testenv.AddLayer(t, base, testenv.ImageFile{Path: "/name", Content: name})
	}
	pulled := named("pulled")
	t.Setenv("RIGHT_PASSWORD", registry.Password)
	t.Setenv("WRONG_PASSWORD", "not-the-password")
	s := private(t, fmt.Sprintf(`
templates:
  default:
    image: {reference: %[1]q, username: %[2]q, password_env: RIGHT_PASSWORD}
    images: ["%[3]s/team/*"]
    env: {B: template}
    pool: {min: 0}
  locked: {image: {reference: %[1]q, username: %[2]q, password_env: WRONG_PASSWORD}, pool: {min: 0}}
  docker: {image: {tarball: %[4]q}, env: {B: template}, pool: {min: 0}}
  oci: {image: {tarball: %[5]q}, env: {B: template}, pool: {min: 0}, reuse: false}
  elsewhere: {image: {tarball: %[5]q}, group: gpu}
`, registry.Push(t, "team/app:1", pulled), registry.Username, registry.Host, testenv.DockerTarball(t, named("docker")), testenv.OCITarball(t, named("oci"))))

	locked := s.submit(t, api.JobRequest{Template: "locked", Argv: []string{"probe"}})
	for name, request := range map[string]api.JobRequest{
		"pulled": {}, "docker": {Template: "docker"}, "oci": {Template: "oci"}, "own": {Image: registry.Push(t, "team/own:1", named("own"))},
	} {
		request.Argv = []string{"probe", "/name", "$A", "$B", "cwd", "user"}
		job := s.run(t, request)
		expect(t, job, api.StatusSucceeded, name+"\nimage\ntemplate\n/srv\n7:8 [8]\n")
		if name == "pulled" && job.ImageDigest != testenv.ImageDigest(t, pulled) {
			t.Errorf("the image's digest is %s", job.ImageDigest)
		}
	}
	if job := s.run(t, shell("true")); job.Status != api.StatusFailed || *job.ExitCode != 127 {
		t.Errorf("a script without a shell: %+v", job)
	}

	job := s.wait(t, locked)
	if job.Status != api.StatusError || job.Error.Code != api.CodeImageUnavailable ||
		!strings.Contains(job.Error.Message, "401") || strings.Contains(job.Error.Message, "not-the-password") {
		t.Errorf("with a wrong password: %+v", job)
	}
	if list := string(s.call(t, "GET /v1/templates", "").body); !strings.Contains(list, "locked") || strings.Contains(list, registry.Password) {
		t.Errorf("the templates are %s", list)
	}
	info, err := s.Info(t.Context(), s.submit(t, api.JobRequest{Template: "elsewhere", Argv: []string{"probe"}}))
	if err != nil || info.Status != api.StatusQueued || !strings.Contains(info.Waiting, "--group gpu") {
		t.Errorf("a job that no worker serves: %+v, %v", info, err)
	}
}
