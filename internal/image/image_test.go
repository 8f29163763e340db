//go:build linux

package image_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandq/sandq/internal/image"
	"github.com/sandq/sandq/internal/testenv"
)

func TestTagResolvesToItsPresentDigestWithTheRightLogin(t *testing.T) {
	registry := testenv.StartRegistry(t)
	login := image.Login{Username: registry.Username, Password: registry.Password}
	var ref, pinned string
	for _, content := range []string{"first", "second"} {
		img := testenv.NewImage(t, testenv.ImageConfig{}, testenv.ImageFile{Path: "/a", Content: content})
		ref = registry.Push(t, "team/app:1", img)
		pinned = ref + "@" + testenv.ImageDigest(t, img)
		if got, err := image.Resolve(t.Context(), ref, login); err != nil || got != pinned {
			t.Fatalf("got %q and %v, want %q", got, err, pinned)
		}
	}
	if _, err := image.Resolve(t.Context(), ref, image.Login{Username: login.Username, Password: "wrong"}); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("a wrong password gave %v", err)
	}
	if _, err := image.Resolve(t.Context(), ref+"0", login); err == nil || !strings.Contains(err.Error(), ref+"0") {
		t.Errorf("a missing tag gave %v", err)
	}
	registry.Stop()
	if got, err := image.Resolve(t.Context(), pinned, login); err != nil || got != pinned {
		t.Errorf("a digest needs no registry, but gave %q and %v", got, err)
	}
}

func TestDockerConfigIsUsedOnlyWithoutALogin(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	config := fmt.Sprintf(`{"auths": {"localhost:1": {"auth": %q}, "localhost:2": {"identitytoken": "token"}}}`,
		base64.StdEncoding.EncodeToString([]byte("docker:config")))
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
	for pinned, want := range map[image.Pinned]string{
		{Reference: "localhost:1/app"}: "docker/config",
		{Reference: "localhost:2/app"}: "/token",
		{Reference: "localhost:3/app"}: "/",
		{Reference: "localhost:1/app", Login: image.Login{Username: "own", Password: "login"}}: "own/login",
	} {
		if user, secret, err := pinned.Credentials(); err != nil || user+"/"+secret != want {
			t.Errorf("%v: got %s/%s and %v, want %s", pinned, user, secret, err, want)
		}
	}
}

func TestLoginFollowsAJobsImageOnlyWithinTheSameRegistry(t *testing.T) {
	own := image.Pinned{Reference: "localhost:1/team/app:1", Login: image.Login{Username: "u", Password: "p"}}
	for ref, keeps := range map[string]bool{"localhost:1/other:2": true, "localhost:2/team/app:1": false, "team/app": false, "not a name": false} {
		if got := own.Replace(ref); got.Key() != ref || (got.Login == own.Login) != keeps {
			t.Errorf("%s: got %+v", ref, got)
		}
	}
}

func TestReferencesAreThoseOfDockerPull(t *testing.T) {
	for ref, valid := range map[string]bool{
		"python": true, "python:3.13": true, "localhost:5000/a/b@sha256:" + strings.Repeat("a", 64): true,
		"": false, "Python": false, "./app.tar": false, "http://localhost/a": false, "a@sha256:short": false,
	} {
		if err := image.CheckReference(ref); (err == nil) != valid {
			t.Errorf("%q: got %v", ref, err)
		}
	}
}
