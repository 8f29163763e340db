//go:build linux

package blobs_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/blobs"
)

// trickle gives a byte a millisecond.
type trickle struct{ *strings.Reader }

func (s trickle) Read(p []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return s.Reader.Read(p[:1])
}

func TestUploadThatOutlastsItsLimitIsToldSo(t *testing.T) {
	f := newFixture(t)
	fresh, known := strings.Repeat("a", 20_000), strings.Repeat("b", 20_000)
	f.put(t, known)
	for name, content := range map[string]string{"a new blob": fresh, "a blob that is stored": known} {
		slow := trickle{strings.NewReader(content)}
		_, err := blobs.PutWithin(f.Store, t.Context(), 250*time.Millisecond, api.Digest([]byte(content)), ofUnknownSize(slow), asUpload)
		e, ok := errors.AsType[*api.Error](err)
		if !ok || e.Code != api.CodeLimitExceeded || e.Details.Limit != 0.25 || !strings.Contains(e.Message, "0.25 seconds") || !strings.Contains(e.Suggestion, "Split") {
			t.Errorf("%s: got %v", name, err)
		}
		if slow.Len() == 0 {
			t.Errorf("%s was read to its end", name)
		}
	}
	if _, err := f.Stat(t.Context(), tenant, api.Digest([]byte(fresh))); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("the refused blob: %v", err)
	}
	f.expect(t, known)
}
