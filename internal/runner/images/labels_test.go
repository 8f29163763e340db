//go:build linux

package images

import (
	"testing"

	"github.com/sandq/sandq/internal/runner"
)

func TestImagesAreStoredUnderTheNamesOfEarlierReleases(t *testing.T) {
	got := [3]string{labelDigest, labelConfig, runner.ImageID("abc")}
	if want := [3]string{"sandq/image.digest", "sandq/image.config", "image-ba7816bf8f01cfea"}; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
