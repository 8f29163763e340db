package client

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandq/sandq/api"
)

func TestOnlyFileCallsThatAreSafeToRepeatAreRepeated(t *testing.T) {
	serve(t, Config{}, steps(drop, text(`{"size": 1}`), drop), func(t *testing.T, s *server) {
		_, err := s.Files("s").WriteFile(t.Context(), "a&\xff", []byte("x"), WriteOptions{})
		must(t, err)
		_, err = s.Files("s").Append(t.Context(), "a", []byte("x"))
		_ = wantCode(t, err, api.CodeCallInterrupted)
		const write = "PUT /v1/sessions/s/files?path=a%26%FF "
		equal(t, "requests", strings.Join(s.seen(), " "), write+write+"POST /v1/sessions/s/files/append?path=a")
	})
}

func TestFileThatBreaksOffDoesNotLookWhole(t *testing.T) {
	cut := then(header(api.FileSizeHeader, "9"), header(api.FileOffsetHeader, "0"), text("half"), drop)
	serve(t, Config{}, steps(cut), func(t *testing.T, s *server) {
		file, err := s.Files("s").Open(t.Context(), "a", api.FileRange{})
		must(t, err)
		defer file.Close()
		_, err = io.ReadAll(file)
		_ = wantCode(t, err, api.CodeCallInterrupted)
	})
}

func TestUploadWaitsForSlowContentAndReportsItsFailure(t *testing.T) {
	drain := func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err == nil {
			text("{}")(w, r)
		}
	}
	serve(t, Config{}, steps(drain), func(t *testing.T, s *server) {
		r, w := io.Pipe()
		time.AfterFunc(time.Hour, func() { _ = w.Close() })
		_, err := s.Files("s").Upload(t.Context(), "a", r, WriteOptions{})
		must(t, err)
		if _, err := s.Files("s").Upload(t.Context(), "a", iotest.ErrReader(io.ErrNoProgress), WriteOptions{}); !errors.Is(err, io.ErrNoProgress) {
			t.Errorf("got %v", err)
		}
	})
}
