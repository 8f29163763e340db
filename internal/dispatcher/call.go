package dispatcher

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"golang.org/x/sync/semaphore"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/auth"
	"github.com/sandq/sandq/internal/queue"
	"github.com/sandq/sandq/internal/strictjson"
)

const (
	// stallTimeout cuts off a caller that neither sends nor reads for this long.
	stallTimeout = 2 * time.Minute
	maxWait      = 24 * time.Hour
	// A body below smallBodyBytes never waits for room in memory.
	smallBodyBytes = 256 << 10
	// maxUnusedBodyBytes is how much is read of a body that its route does not take.
	maxUnusedBodyBytes = 4 << 10
)

// jsonOptions pass on the JSON that a program gave as its result, whatever its names.
var jsonOptions = json.JoinOptions(jsontext.AllowDuplicateNames(true),
	json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsonv1.OmitEmptyWithLegacySemantics(true))

// call is one HTTP request.
type call struct {
	*server
	ctx    context.Context
	w      http.ResponseWriter
	r      *http.Request
	query  url.Values
	caller auth.Identity
	// overRate is the refusal of a request above its tenant's rate, unless it is a repeat.
	overRate *api.Error
	// out is w, with the room that the reply takes.
	out *meteredReply
	// replied is the reply of a success.
	replied any
	// release, unless nil, gives back the room of the decoded body.
	release func()
}

// decode reads the request's JSON body.
func (c *call) decode(v any) error {
	body, err := c.body(api.MaxRequestBytes)
	if err != nil {
		return err
	}
	var data bytes.Buffer
	if _, err = io.CopyN(&data, body, smallBodyBytes); err == nil {
		size := c.r.ContentLength
		if size < 0 {
			size = api.MaxRequestBytes
		}
		for _, room := range []*semaphore.Weighted{c.usageOf(c.caller.Tenant).buffered, c.buffered} {
			if err := room.Acquire(c.ctx, size); err != nil {
				return err
			}
			defer room.Release(size)
		}
		data.Grow(int(max(c.r.ContentLength, 0)))
		_, err = data.ReadFrom(hurried{body, time.Now().Add(stallTimeout)})
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if c.release, err = c.room.reserve(c.ctx, data.Bytes()); err != nil {
		return err
	}
	if refusal := strictjson.Decode(data.Bytes(), v); refusal != nil {
		return refusal
	}
	return nil
}

// refuseBody is for a route that takes no body. It allows an empty object, which many
// clients send with every POST.
func (c *call) refuseBody() error {
	if c.r.ContentLength == 0 {
		return nil
	}
	body, err := c.body(maxUnusedBodyBytes)
	var data []byte
	if err == nil {
		data, err = io.ReadAll(hurried{body, time.Now().Add(stallTimeout)})
	}
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		if refusal := strictjson.Decode(data, new(struct{})); refusal != nil {
			err = refusal
		}
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Suggest("This route takes no body. Send none, or {}. /openapi.json lists its query parameters.")
	}
	c.r = c.r.WithContext(c.r.Context()) // a copy, as the server's own must stay as it is
	c.r.Body, c.r.ContentLength = http.NoBody, 0
	return err
}

// letGo says that the decoded body is no longer needed.
func (c *call) letGo() {
	if c.release != nil {
		c.release()
	}
}

// hurried keeps a body that trickles in from holding its room in memory for ever.
type hurried struct {
	body     io.Reader
	deadline time.Time
}

func (h hurried) Read(p []byte) (int, error) {
	if time.Now().After(h.deadline) {
		return 0, api.NewError(api.CodeInvalidRequest, "the body took more than %s to arrive", stallTimeout).
			Suggest("Upload large inputs as blobs, which may take longer.")
	}
	return h.body.Read(p)
}

// body returns a reader whose errors are all fit for the caller.
func (c *call) body(limit int64) (io.Reader, error) {
	if encoding := c.r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, api.Invalid("Content-Encoding", "is %s", api.Quote(encoding)).Suggest("Send the body uncompressed.")
	}
	if c.r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	return &bodyReader{http.MaxBytesReader(c.w, c.r.Body, limit), http.NewResponseController(c.w)}, nil
}

func tooLarge(limit int64) *api.Error {
	return api.NewError(api.CodeRequestTooLarge, "the body is larger than the limit of %d bytes", limit).Limit(float64(limit))
}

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

// replyWriter gives each piece of a reply its own deadline.
type replyWriter struct{ w http.ResponseWriter }

func (r replyWriter) Write(p []byte) (written int, err error) {
	connection := http.NewResponseController(r.w)
	for written < len(p) && err == nil {
		_ = connection.SetWriteDeadline(time.Now().Add(stallTimeout))
		var n int
		n, err = r.w.Write(p[written:min(written+1<<20, len(p))])
		written += n
	}
	return written, err
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	if json.MarshalWrite(replyWriter{w}, v, jsonOptions) == nil { // it fails only if the caller has gone
		_, _ = io.WriteString(w, "\n")
	}
}

// reply sends a handler's outcome.
func (c *call) reply(v any, err error) error {
	if c.letGo(); err == nil {
		c.replied = v
		writeJSON(c.w, http.StatusOK, v)
	}
	return err
}

func (c *call) job() (queue.Ref, error) {
	id := c.r.PathValue("id")
	if !api.ValidID(id) {
		return queue.Ref{}, jobNotFound(id)
	}
	return queue.Ref{Tenant: c.caller.Tenant, ID: id}, nil
}

func (c *call) view() (view View, err error) {
	if view.Wait, err = c.wait(); err != nil {
		return view, err
	}
	switch output := c.query.Get("output"); output {
	case "", "true", "True", "1":
		view.Output = true
	case "false", "False", "0":
	default:
		return view, api.Invalid("output", "is %s", api.Quote(output)).Suggest("Use true or false.")
	}
	return view, nil
}

// wait reads a time such as 30s, or a number of seconds.
func (c *call) wait() (time.Duration, error) {
	text := c.query.Get("wait")
	if text == "" {
		return 0, nil
	}
	wait, err := time.ParseDuration(text)
	if err != nil && text[len(text)-1] <= '9' {
		wait, err = time.ParseDuration(text + "s")
	}
	if err != nil || wait < 0 {
		return 0, api.Invalid("wait", "is %s", api.Quote(text)).Suggest("Give a time such as 30s or 500ms.")
	}
	return min(wait, maxWait), nil
}

// number reads a query parameter from 1 to most, or returns absent.
func (c *call) number(name string, absent, most int64) (int64, error) {
	text := c.query.Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 {
		return 0, api.Invalid(name, "is %s", api.Quote(text)).Suggest("Give a whole number above 0, or leave it out.")
	}
	if n > most {
		return 0, api.Exceeded(name, float64(most), "is %d, above the limit of %d", n, most)
	}
	return n, nil
}
