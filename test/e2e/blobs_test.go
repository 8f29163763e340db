//go:build linux

package e2e

import (
	"bytes"
	"io"
	"testing"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/testenv"
)

// countedReader counts the bytes read from it.
type countedReader struct {
	io.ReaderAt
	read int
}

func (c *countedReader) ReadAt(p []byte, at int64) (int, error) {
	n, err := c.ReaderAt.ReadAt(p, at)
	c.read += n
	return n, err
}

func TestHundredMiBBlobIsUploadedOnceAndThenCached(t *testing.T) {
	const size = 100 << 20
	s, data := shared(t), bytes.Repeat(noise(1<<20+1), 100)[:size]
	blob, err := s.UploadBlob(t.Context(), bytes.NewReader(data), size)
	testenv.Must(t, err)
	again := &countedReader{ReaderAt: bytes.NewReader(data)}
	if _, err := s.UploadBlob(t.Context(), again, size); err != nil || again.read != size {
		t.Errorf("a second upload read %d bytes (%v), and hashing takes %d", again.read, err, size)
	}

	conn := s.nats(t)
	fetches := subscribe(t, conn, "$JS.API.DIRECT.GET.SANDQ_BLOBS")
	fetched := func() int {
		testenv.Must(t, conn.Flush())
		n, _, _ := fetches.Pending()
		return n
	}
	asFile := shell("sha256sum < in/big")
	asFile.Files = map[string]api.File{"in/big": {Blob: blob.Digest}}
	want := blob.Digest[len("sha256:"):] + "  -\n"
	expect(t, s.run(t, asFile), api.StatusSucceeded, want)
	first := fetched()
	expect(t, s.run(t, api.JobRequest{Argv: []string{"sha256sum"}, StdinBlob: blob.Digest}), api.StatusSucceeded, want)
	if first == 0 || fetched() != first {
		t.Errorf("the first job fetched %d chunks, and the second %d", first, fetched()-first)
	}
}

func TestBlobIsKeptOnlyUnderItsOwnDigest(t *testing.T) {
	s, content := shared(t), api.NewID()+string(noise(600_000))
	path := "/v1/blobs/" + api.Digest([]byte(content))
	s.call(t, "PUT "+path, content[1:]).refusal(t, api.CodeDigestMismatch)
	s.call(t, "GET "+path, "").refusal(t, api.CodeBlobNotFound)
	if blob := decode[api.Blob](t, s.call(t, "PUT "+path, content)); blob.Size != int64(len(content)) {
		t.Errorf("got %+v", blob)
	}
	if got := s.call(t, "GET "+path, ""); string(got.body) != content {
		t.Errorf("got HTTP %d with %d bytes", got.status, len(got.body))
	}
}
