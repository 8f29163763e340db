//go:build linux

package blobs_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sync/errgroup"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/backend"
	"github.com/sandq/sandq/internal/blobs"
	"github.com/sandq/sandq/internal/bus/bustest"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/testenv"
)

// useBucket makes the fixture's fleet store new objects at a URL, and returns a second client of them.
func (f *fixture) useBucket(t *testing.T, url string) blobs.Backend {
	t.Helper()
	location, err := blobs.ParseBucketURL(url)
	must(t, err)
	must(t, f.Objects.UseBucket(t.Context(), location))
	list, err := f.ledger.Buckets.List(t.Context())
	must(t, err)
	bucket, err := blobs.OpenBucket(location, list.Fleet)
	must(t, err)
	t.Cleanup(bucket.Close)
	return bucket
}

// expectObjects empties the trash, and checks the number of objects and the bytes that count against the tenant.
func (f *fixture) expectObjects(t *testing.T, raw blobs.Backend, count int, charged int) {
	t.Helper()
	must(t, f.Objects.EmptyTrash(t.Context()))
	names, err := raw.List(t.Context())
	must(t, err)
	levels, err := f.ledger.Objects.Levels(t.Context())
	if must(t, err); len(names) != count || levels.Stored[tenant] != int64(charged) || levels.Used != int64(charged) {
		t.Errorf("there are %d objects and the levels are %+v, want %d objects of %d bytes", len(names), levels, count, charged)
	}
}

// minCharge is the least that an object counts as.
const minCharge = 4096

func TestBothBackEnds(t *testing.T) {
	s3 := testenv.StartS3(t)
	for name, test := range map[string]func(*testing.T, *fixture, blobs.Backend){
		"objects come back whole":          objectsComeBackWhole,
		"a blob is stored once":            blobIsStoredOnce,
		"a failed upload leaves nothing":   failedUploadLeavesNothing,
		"only strays are deleted":          onlyStraysAreDeleted,
		"a tenant stops at its share":      tenantStopsAtItsShare,
		"a lost blob can be stored afresh": lostBlobCanBeStoredAfresh,
	} {
		t.Run("JetStream/"+name, func(t *testing.T) {
			f := newFixture(t)
			test(t, f, blobs.NewJetStream(f.bus.JetStream))
		})
		t.Run("S3/"+name, func(t *testing.T) {
			f := newFixture(t)
			test(t, f, f.useBucket(t, s3.URL()))
		})
	}
	t.Run("a wrong setting", func(t *testing.T) { wrongSettingIsRefused(t, s3) })
	t.Run("a switch and an outage", func(t *testing.T) { blobsOutlastSwitchesAndOutages(t, s3) })
}

func objectsComeBackWhole(t *testing.T, _ *fixture, raw blobs.Backend) {
	ctx := t.Context()
	for _, size := range []int{0, 1, blobs.ChunkBytes, 8 << 20, 9<<20 + 1} {
		for _, announced := range []int{size, -1} {
			name, data := api.NewID(), bustest.Noise(size)
			n, err := raw.Write(ctx, name, iotest.HalfReader(bytes.NewReader(data)), int64(announced))
			must(t, err)
			content := raw.Read(ctx, name, n)
			got, err := io.ReadAll(content)
			if has, _ := raw.Has(ctx, name, n); err != nil || !has || !bytes.Equal(got, data) {
				t.Errorf("%d bytes: read %d, has %v, %v", size, len(got), has, err)
			}
			must(t, errors.Join(content.Close(), raw.Delete(ctx, name), raw.Delete(ctx, name)))
			has, err := raw.Has(ctx, name, n)
			if _, readErr := io.ReadAll(raw.Read(ctx, name, n)); size > 0 && (err != nil || has || !errors.Is(readErr, blobs.ErrNotFound)) {
				t.Errorf("%d bytes, deleted: has %v, %v, %v", size, has, err, readErr)
			}
		}
	}
}

func blobIsStoredOnce(t *testing.T, f *fixture, raw blobs.Backend) {
	digest := api.Digest([]byte(threeChunks))
	var uploads errgroup.Group
	for range 4 {
		uploads.Go(func() error {
			_, err := f.Put(t.Context(), digest, ofUnknownSize(strings.NewReader(threeChunks)), asUpload)
			return err
		})
	}
	must(t, uploads.Wait())
	f.put(t, threeChunks)
	f.expectObjects(t, raw, 1, len(threeChunks))
	f.expect(t, threeChunks)
	f.put(t, "")
	f.expect(t, "")
	if _, err := f.Stat(t.Context(), "rival", digest); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("another tenant got %v", err)
	}
}

func failedUploadLeavesNothing(t *testing.T, f *fixture, raw blobs.Backend) {
	digest := api.Digest([]byte(threeChunks))
	isMismatch := func(content string) bool {
		_, err := f.Put(t.Context(), digest, ofUnknownSize(strings.NewReader(content)), asUpload)
		mismatch, ok := errors.AsType[*blobs.MismatchError](err)
		return ok && mismatch.Got == api.Digest([]byte(content))
	}
	// The larger content takes more than one part of S3.
	for _, content := range []string{threeChunks + "x", strings.Repeat(threeChunks, 8)} {
		if !isMismatch(content) {
			t.Errorf("%d other bytes were not refused", len(content))
		}
		cut := io.MultiReader(strings.NewReader(content), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, err := f.Put(t.Context(), digest, ofUnknownSize(cut), asUpload); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("an upload that broke off: %v", err)
		}
	}
	if _, err := f.Stat(t.Context(), tenant, digest); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("got %v", err)
	}
	f.expectObjects(t, raw, 0, 0)
	if f.put(t, threeChunks); !isMismatch("other") {
		t.Error("other content under a known digest was not refused")
	}
}

func onlyStraysAreDeleted(t *testing.T, f *fixture, raw blobs.Backend) {
	f.put(t, "kept")
	must(t, f.ledger.Objects.Begin(t.Context(), tenant, "uploading", 4, queue.NewWork))
	for _, name := range []string{"uploading", "stray"} {
		_, err := raw.Write(t.Context(), name, strings.NewReader("some"), 4)
		must(t, err)
	}
	must(t, f.Objects.DeleteStrays(t.Context()))
	f.expect(t, "kept")
	if left, err := raw.List(t.Context()); err != nil || len(left) != 2 || !slices.Contains(left, "uploading") {
		t.Errorf("%v are left, and the error is %v", left, err)
	}
}

func tenantStopsAtItsShare(t *testing.T, f *fixture, raw blobs.Backend) {
	must(t, f.ledger.Objects.SetLimit(t.Context(), 2_000_000))
	first, second := f.put(t, threeChunks), threeChunks+"."
	if _, err := f.Put(t.Context(), api.Digest([]byte(second)), ofUnknownSize(strings.NewReader(second)), asUpload); !blobs.IsLackOfRoom(err) {
		t.Errorf("past its share, the tenant got %v", err)
	}
	f.expectObjects(t, raw, 1, len(threeChunks))
	_, err := f.Records.Delete(t.Context(), tenant, first)
	must(t, err)
	f.expectObjects(t, raw, 0, 0)
	f.put(t, second)
}

func lostBlobCanBeStoredAfresh(t *testing.T, f *fixture, raw blobs.Backend) {
	digest := f.put(t, "lost")
	names, err := raw.List(t.Context())
	must(t, errors.Join(err, raw.Delete(t.Context(), names[0])))
	if _, err := f.Stat(t.Context(), tenant, digest); !errors.Is(err, blobs.ErrNotFound) {
		t.Errorf("got %v", err)
	}
	f.put(t, "lost")
	f.expect(t, "lost")
	f.expectObjects(t, raw, 1, minCharge)
}

func wrongSettingIsRefused(t *testing.T, s3 *testenv.S3) {
	f := newFixture(t)
	for _, url := range []string{strings.Replace(s3.URL(), s3.Secret, s3.Secret+"x", 1), strings.Replace(s3.URL(), s3.Bucket+"?", "absent?", 1)} {
		location, err := blobs.ParseBucketURL(url)
		must(t, err)
		err = f.Objects.UseBucket(t.Context(), location)
		if err == nil || backend.Temporary(err) || !strings.Contains(err.Error(), "check --s3-url") || strings.Contains(err.Error(), s3.Secret) {
			t.Errorf("got %v", err)
		}
	}
	f.put(t, "text")
	f.expectObjects(t, blobs.NewJetStream(f.bus.JetStream), 1, minCharge)
}

func blobsOutlastSwitchesAndOutages(t *testing.T, s3 *testenv.S3) {
	f, ctx := newFixture(t), t.Context()
	f.put(t, "before")
	bucket := f.useBucket(t, s3.URL())
	inBucket, doomed := f.put(t, "in the bucket"), f.put(t, "doomed")
	f.expectObjects(t, bucket, 2, 3*minCharge)

	s3.Kill()
	f.expect(t, "before")
	_, readErr := f.Stat(ctx, tenant, inBucket)
	_, writeErr := f.Put(ctx, api.Digest([]byte("late")), ofUnknownSize(strings.NewReader("late")), asUpload)
	if !backend.Temporary(readErr) || !backend.Temporary(writeErr) {
		t.Errorf("in the outage, a read got %v and a write got %v", readErr, writeErr)
	}
	f.expectObjects(t, blobs.NewJetStream(f.bus.JetStream), 1, 3*minCharge) // the failed write costs nothing
	_, err := f.Records.Delete(ctx, tenant, doomed)
	must(t, err)
	s3.Restart(t)
	f.put(t, "late")
	f.expectObjects(t, bucket, 2, 3*minCharge)

	must(t, f.Objects.UseBucket(ctx, nil))
	f.put(t, "after")
	f.expectObjects(t, bucket, 2, 4*minCharge)
	for _, content := range []string{"before", "in the bucket", "late", "after"} {
		f.expect(t, content)
	}
}

func TestAMalformedBucketURLIsExplainedWithoutItsSecret(t *testing.T) {
	for url, want := range map[string]string{
		"":                           "write it as",
		"https://key:hunter2@bucket": "write it as",
		"s3://key:hunter2/x@bucket":  "%2F",
		"s3://key:hunter2@bucket?endpont=http://a": `unknown option "endpont"`,
		"s3://key:hunter2@bucket?endpoint=a:9000":  "http://HOST",
		"s3://key:hunter2@bucket?max_mb=1G":        "max_mb",
	} {
		if _, err := blobs.ParseBucketURL(url); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}
