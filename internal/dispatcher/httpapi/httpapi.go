// Package httpapi is sandq's own HTTP API, under /v1, with the probes and the OpenAPI
// description. It reads requests and writes replies, and leaves every decision to control.
package httpapi

import (
	"context"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
	"github.com/sandq/sandq/internal/workerrpc"
)

const (
	rawBytes    router.MediaType = "application/octet-stream"
	eventStream router.MediaType = "text/event-stream"
	plainText   router.MediaType = "text/plain"
	tarArchive  router.MediaType = "application/x-tar"
	anything    router.MediaType = "*/*"
	// upgraded is the reply of a route that switches to WebSocket.
	upgraded router.MediaType = "websocket"
)

var (
	jobParam     = router.InPath("id", "string", "The job's id.")
	sessionParam = router.InPath("id", "string", "The session's id.")
	digestParam  = router.InPath("digest", "string", `"sha256:" and the content's SHA-256 in lower-case hex.`)
	waitParam    = router.InQuery("wait", "string", "How long to wait for the job to be final, such as 30s. More than 24h counts as 24h.")
	cursorParam  = router.InQuery("cursor", "string", "The last page's next.")
	statusParam  = router.InQuery("status", "string", "Only jobs with this status. A page may then be short and still have a next.")
	outputParam  = router.InQuery("output", "boolean", "With false, stdout and stderr are left empty.")
)

// New returns the API. workers carries the calls that control allows on a session's files and processes.
func New(c *control.Control, workers *workerrpc.Client, metrics http.Handler) router.Protocol {
	calls := sessionCallHandlers{calls: c.SessionCalls, workers: workers}
	return router.Protocol{
		Routes: slices.Concat(
			jobHandlers{c.Jobs}.routes(),
			resultHandlers{c.Results}.routes(),
			blobHandlers{c.Blobs}.routes(),
			storageHandlers{c.Storage}.routes(),
			batchHandlers{c.Batches}.routes(),
			sessionHandlers{sessions: c.Sessions, snapshots: c.Snapshots, jobs: c.Jobs}.routes(),
			calls.fileRoutes(),
			calls.processRoutes(),
			tokenHandlers{c.Tokens}.routes(),
			templateHandlers{c.Templates}.routes(),
			imageHandlers{c.Images}.routes(),
			fleetHandlers{c.Fleet}.routes(),
			publicHandlers{fleet: c.Fleet, metrics: metrics}.routes(),
		),
		RepairPath: repairImagePath,
	}
}

func repairImagePath(_ context.Context, path string) string {
	const images = "/v1/images/"
	if name, found := strings.CutPrefix(path, images); found {
		return images + router.EscapeSlashes(name)
	}
	return ""
}

// replyWith returns a handler for a method that needs nothing but the caller.
func replyWith[T any](method func(context.Context, *control.Caller) (T, error)) router.Handler {
	return func(ctx context.Context, r *router.Request) error { return r.Reply(method(ctx, r.Caller)) }
}

// replyByPath returns a handler for a method that also needs one parameter of the path.
func replyByPath[T any](param string, method func(context.Context, *control.Caller, string) (T, error)) router.Handler {
	return func(ctx context.Context, r *router.Request) error {
		return r.Reply(method(ctx, r.Caller, r.PathValue(param)))
	}
}

func readView(r *router.Request) (view control.View, err error) {
	view.Wait, err = readWait(r)
	if err != nil {
		return view, err
	}
	view.Output, err = readFlag(r, "output", true)
	return view, err
}

func readFlag(r *router.Request, name string, absent bool) (bool, error) {
	switch text := r.Query.Get(name); text {
	case "":
		return absent, nil
	case "true", "True", "1":
		return true, nil
	case "false", "False", "0":
		return false, nil
	default:
		return false, api.Invalid(name, "is %s", api.Quote(text)).Suggest("Use true or false.")
	}
}

// readWait reads a time such as 30s, or a number of seconds.
func readWait(r *router.Request) (time.Duration, error) {
	text := r.Query.Get("wait")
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
	return min(wait, control.MaxWait), nil
}

func readPage(r *router.Request) (control.Page, error) {
	limit, err := r.Number("limit", 50, 500)
	if err != nil {
		return control.Page{}, err
	}
	cursor, err := r.Number("cursor", 0, math.MaxInt64)
	return control.Page{Cursor: cursor, Limit: int(limit)}, err
}

func uploadOf(r *router.Request) control.Upload {
	return control.Upload{Size: r.HTTP.ContentLength, Open: r.Body, AwaitsConsent: r.HTTP.Header.Get("Expect") != ""}
}
