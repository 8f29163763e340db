package router

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/strictjson"
)

const (
	// stallTimeout cuts off a caller that neither sends nor reads for this long.
	stallTimeout = 2 * time.Minute
	// A body below smallBodyBytes never waits for memory.
	smallBodyBytes = 256 << 10
	// maxUnusedBodyBytes is how much is read of a body that its route does not take.
	maxUnusedBodyBytes = 4 << 10
)

// Decode reads the request's JSON body. Its memory stays reserved until the reply, or ReleaseBody.
func (r *Request) Decode(ctx context.Context, v any) error { return r.decode(ctx, v, false) }

func (r *Request) decode(ctx context.Context, v any, optional bool) error {
	body, err := r.Body(api.MaxRequestBytes)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	_, err = io.CopyN(&data, body, smallBodyBytes)
	if err == nil { // there may be more
		size := r.HTTP.ContentLength
		if size < 0 {
			size = api.MaxRequestBytes
		}
		var release func()
		release, err = r.bodies.text.Acquire(ctx, r.Caller.Tenant(), size)
		if err != nil {
			return err
		}
		defer release()
		data.Grow(int(max(r.HTTP.ContentLength, 0)))
		_, err = data.ReadFrom(deadlineReader{body, time.Now().Add(stallTimeout)})
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if optional && len(bytes.TrimSpace(data.Bytes())) == 0 {
		return nil
	}
	r.releaseBody, err = r.bodies.reserveDecoded(ctx, r.Caller.Tenant(), data.Bytes())
	if err != nil {
		return err
	}
	if refusal := strictjson.Decode(data.Bytes(), v); refusal != nil {
		return refusal
	}
	return nil
}

// DecodeOptional is Decode for a body whose fields are all optional, and which may be absent.
func (r *Request) DecodeOptional(ctx context.Context, v any) error {
	if r.HTTP.ContentLength == 0 {
		return nil
	}
	return r.decode(ctx, v, true)
}

// ReleaseBody says that the decoded body is no longer needed. It is safe to repeat.
func (r *Request) ReleaseBody() {
	if r.releaseBody != nil {
		r.releaseBody()
	}
}

// checkNoBody refuses a body on a route that takes none. It allows an empty object, which many
// clients send with every POST.
func (r *Request) checkNoBody(route *Route) error {
	if route.Body != nil || route.Method == "" || r.HTTP.ContentLength == 0 {
		return nil
	}
	if refusal, ok := errors.AsType[*api.Error](r.readEmptyObject()); ok {
		return refusal.Suggest("This route takes no body. Send none, or {}. /openapi.json lists its query parameters.")
	}
	r.HTTP = r.HTTP.WithContext(r.HTTP.Context()) // a copy, as the server's own must stay as it is
	r.HTTP.Body, r.HTTP.ContentLength = http.NoBody, 0
	return nil
}

// readEmptyObject fails only with an *api.Error.
func (r *Request) readEmptyObject() error {
	body, err := r.Body(maxUnusedBodyBytes)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(deadlineReader{body, time.Now().Add(stallTimeout)})
	if err != nil || len(bytes.TrimSpace(data)) == 0 {
		return err
	}
	if refusal := strictjson.Decode(data, new(struct{})); refusal != nil {
		return refusal
	}
	return nil
}

// CloseIfBodyIsEndless keeps a refusal from waiting for a body that has no end in sight.
func (r *Request) CloseIfBodyIsEndless() {
	if r.HTTP.ContentLength < 0 {
		r.Writer.Header().Set("Connection", "close")
	}
}

// Body returns the request's body, which must not be compressed or larger than maxBytes.
// Each error of a read, other than io.EOF, is an *api.Error.
func (r *Request) Body(maxBytes int64) (io.Reader, error) {
	if err := r.CheckUncompressed(); err != nil {
		return nil, err
	}
	if r.HTTP.ContentLength > maxBytes {
		return nil, tooLarge(maxBytes)
	}
	return &bodyReader{http.MaxBytesReader(r.Writer, r.HTTP.Body, maxBytes), http.NewResponseController(r.Writer)}, nil
}

// RawBody is Body without its checks, for a body that is only passed on.
func (r *Request) RawBody() io.Reader {
	return &bodyReader{r.HTTP.Body, http.NewResponseController(r.Writer)}
}

// CheckUncompressed refuses a body that has a Content-Encoding.
func (r *Request) CheckUncompressed() error {
	if encoding := r.HTTP.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return api.Invalid("Content-Encoding", "is %s", api.Quote(encoding)).Suggest("Send the body uncompressed.")
	}
	return nil
}

func tooLarge(limit int64) *api.Error {
	return api.NewError(api.CodeRequestTooLarge, "the body is larger than the limit of %d bytes", limit).Limit(float64(limit))
}

// bodyReader cuts off a caller that stalls, and words each failure for that caller.
type bodyReader struct {
	body       io.Reader
	connection *http.ResponseController
}

func (b *bodyReader) Read(p []byte) (int, error) {
	_ = b.connection.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := b.body.Read(p)
	_ = b.connection.SetReadDeadline(time.Time{}) // or it would also end a long wait
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return n, tooLarge(over.Limit)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return n, api.NewError(api.CodeInvalidRequest, "the body broke off: %v", err).Suggest("Send the request again.")
	}
	return n, err
}

// deadlineReader keeps a body that trickles in from holding its memory for ever.
type deadlineReader struct {
	body     io.Reader
	deadline time.Time
}

func (d deadlineReader) Read(p []byte) (int, error) {
	if time.Now().After(d.deadline) {
		return 0, api.NewError(api.CodeInvalidRequest, "the body took more than %s to arrive", stallTimeout).
			Suggest("Upload large inputs as blobs, which may take longer.")
	}
	return d.body.Read(p)
}
