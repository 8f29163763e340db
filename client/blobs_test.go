package client

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sandq/sandq/api"
)

func TestABlobIsSentOnlyWhileItIsMissing(t *testing.T) {
	content := strings.Repeat("0123456789", 100_000)
	digest := api.Digest([]byte(content))
	// The whole upload takes far longer than the stall timeout, but keeps moving.
	storeSlowly := func(_ http.ResponseWriter, r *http.Request) {
		var got strings.Builder
		for err := error(nil); err == nil; time.Sleep(20 * time.Second) {
			_, err = io.CopyN(&got, r.Body, 50_000)
		}
		equal(t, "received", api.Digest([]byte(got.String())), digest)
		equal(t, "length", r.ContentLength, int64(len(content)))
	}
	for want, script := range map[string][]http.HandlerFunc{
		"HEAD":              steps(status(200)),
		"HEAD HEAD PUT":     steps(status(503), status(404), then(storeSlowly, text("{}"))),
		"HEAD PUT HEAD PUT": steps(status(404), drop, status(404), then(storeSlowly, text("{}"))),
		"HEAD PUT HEAD":     steps(status(404), then(storeSlowly, drop), status(200)),
	} {
		serve(t, Config{}, script, func(t *testing.T, s *server) {
			blob, err := s.UploadBlob(t.Context(), strings.NewReader(content), int64(len(content)))
			must(t, err)
			equal(t, "blob", *blob, api.Blob{Digest: digest, Size: int64(len(content))})
			equal(t, "requests", strings.ReplaceAll(strings.Join(s.seen(), " "), " /v1/blobs/"+digest, ""), want)
		})
	}
}

func TestContentThatShrinksIsNotRetried(t *testing.T) {
	content := strings.NewReader("0123456789")
	shrink := func(http.ResponseWriter, *http.Request) { content.Reset("012") }
	drain := func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }
	config := Config{OnRetry: func(e *api.Error) { t.Errorf("retried: %v", e) }}
	serve(t, config, steps(then(shrink, status(404)), then(drain, drop)), func(t *testing.T, s *server) {
		if _, err := s.UploadBlob(t.Context(), content, 10); err == nil || !strings.Contains(err.Error(), "after 3 of 10 bytes") {
			t.Errorf("got the error %v", err)
		}
	})
}

func TestAnUploadWithABadTokenSaysSo(t *testing.T) {
	serve(t, Config{}, steps(refuse(api.CodeUnauthenticated)), func(t *testing.T, s *server) {
		_, err := s.UploadBlob(t.Context(), strings.NewReader("x"), 1)
		_ = wantCode(t, err, api.CodeUnauthenticated)
	})
}

func TestADownloadResumesAndIsVerified(t *testing.T) {
	script := steps(then(text("0123"), drop), then(text("01"), drop), then(text("012345"), hang), text("0123456789"), text("01234"))
	serve(t, Config{}, script, func(t *testing.T, s *server) {
		read := func() (string, error) {
			r, err := s.OpenBlob(t.Context(), api.Digest([]byte("0123456789")))
			must(t, err)
			defer r.Close()
			data, err := io.ReadAll(r)
			return string(data), err
		}
		got, err := read()
		must(t, err)
		equal(t, "content", got, "0123456789")
		_, err = read()
		_ = wantCode(t, err, api.CodeDigestMismatch)
	})
}
