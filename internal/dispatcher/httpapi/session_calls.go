package httpapi

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/dispatcher/control"
	"github.com/sandq/sandq/internal/dispatcher/router"
	"github.com/sandq/sandq/internal/workerrpc"
)

// sessionCallHandlers pass on the requests that a session's worker answers.
type sessionCallHandlers struct {
	calls   *control.SessionCalls
	workers *workerrpc.Client
}

// processRoutes reach the processes of a session. Their methods and paths are those that they have on the worker.
func (h sessionCallHandlers) processRoutes() []router.Route {
	port := router.InPath("port", "integer", "A TCP port on the session's loopback.")
	return []router.Route{
		h.jobRoute(workerrpc.FeedJob, h.calls.Feed, router.Route{
			Op: control.FeedJob, Summary: "Write to the stdin of a background job, as fast as it reads",
			Params: []router.Param{jobParam, router.InQuery("close", "boolean", "With true, stdin ends after these bytes.")},
			Body:   rawBytes, Reply: api.Fed{},
		}),
		h.jobRoute(workerrpc.SignalJob, h.calls.Signal, router.Route{
			Op: control.SignalJob, Summary: "Send a signal to a running job of a session",
			Params: []router.Param{jobParam}, Body: api.SignalRequest{}, Reply: api.Signaled{},
		}),
		onlyWebSocket(h.jobRoute(workerrpc.AttachTerminal, h.calls.Terminal, router.Route{
			Op:      control.AttachTerminal,
			Summary: "Attach to a job's terminal by WebSocket. Binary messages are input and output. Text messages are JSON with the type resize, offset or exit",
			Params:  []router.Param{jobParam, router.InQuery("offset", "integer", "The bytes of output to skip, to go on after a break.")},
		})),
		{
			Method: workerrpc.ProxyPort.Method, Path: workerrpc.ProxyPort.Path, Op: control.ProxyPort,
			Summary: "Pass a request, with its query and body, to an HTTP or WebSocket server in a session",
			Params:  []router.Param{sessionParam, port, router.InPath("path", "string", "The path on that server. It may be empty or have slashes.")},
			Reply:   anything, Handle: h.proxyPort,
		},
		onlyWebSocket(router.Route{
			Method: workerrpc.DialPort.Method, Path: workerrpc.DialPort.Path, Op: control.DialPort,
			Summary: `Connect to a port in a session by WebSocket. Binary messages are the bytes, and the text message "eof" ends one direction`,
			Params:  []router.Param{sessionParam, port}, Handle: h.dialPort,
		}),
	}
}

// jobRoute completes the description of a call on a session's job.
func (h sessionCallHandlers) jobRoute(
	onWorker workerrpc.Route, allow func(context.Context, *control.Caller, string, control.Transfer) error, route router.Route,
) router.Route {
	route.Method, route.Path = onWorker.Method, onWorker.Path
	route.Handle = func(ctx context.Context, r *router.Request) error {
		return closeIfRefused(r, allow(ctx, r.Caller, r.PathValue("id"), h.forwardToWorker(r, onWorker)))
	}
	return route
}

// onlyWebSocket makes a route refuse any other request.
func onlyWebSocket(route router.Route) router.Route {
	handle := route.Handle
	route.Reply = upgraded
	route.Handle = func(ctx context.Context, r *router.Request) error {
		header := r.HTTP.Header
		if r.HTTP.Method != http.MethodGet || !strings.EqualFold(header.Get("Upgrade"), "websocket") || header.Get("Sec-WebSocket-Version") != "13" ||
			!strings.Contains(strings.ToLower(header.Get("Connection")), "upgrade") {
			return api.NewError(api.CodeInvalidRequest, "the route takes only a WebSocket").
				Suggest("Connect with a WebSocket client, and have any proxy pass the Upgrade and Connection headers.")
		}
		return handle(ctx, r)
	}
	return route
}

func (h sessionCallHandlers) proxyPort(ctx context.Context, r *router.Request) error {
	request := control.PortRequest{
		Port: r.PathValue("port"), ReadOnly: r.HTTP.Method == http.MethodGet || r.HTTP.Method == http.MethodHead, Socket: r.HTTP.Header.Get("Upgrade") != "",
	}
	// The path is /v1/sessions/ID/ports/PORT/REST, and the program gets REST as its caller escaped it.
	rest := strings.SplitN(r.HTTP.URL.EscapedPath(), "/", 7)[6]
	call := workerrpc.Call{Route: workerrpc.ProxyPort, Port: request.Port, PortPath: rest}
	return closeIfRefused(r, h.calls.Port(ctx, r.Caller, r.PathValue("id"), request, h.forward(r, call)))
}

func (h sessionCallHandlers) dialPort(ctx context.Context, r *router.Request) error {
	call := workerrpc.Call{Route: workerrpc.DialPort, Port: r.PathValue("port")}
	return closeIfRefused(r, h.calls.Dial(ctx, r.Caller, r.PathValue("id"), call.Port, h.forward(r, call)))
}

// forwardToWorker is forward for a body that the worker itself reads.
func (h sessionCallHandlers) forwardToWorker(r *router.Request, route workerrpc.Route) control.Transfer {
	return func(ctx context.Context, target workerrpc.Target) error {
		if err := r.CheckUncompressed(); err != nil {
			return err
		}
		return h.forward(r, workerrpc.Call{Route: route})(ctx, target)
	}
}

// forward passes the request to the worker, and its reply back.
func (h sessionCallHandlers) forward(r *router.Request, call workerrpc.Call) control.Transfer {
	return func(ctx context.Context, target workerrpc.Target) error {
		call.Target, call.Query = target, r.HTTP.URL.RawQuery
		request := r.HTTP.WithContext(ctx)
		request.Body = io.NopCloser(r.RawBody())
		reply := r.Stream()
		err := h.workers.Forward(reply, request, call)
		reply.RenewDeadline()
		return err
	}
}

func closeIfRefused(r *router.Request, err error) error {
	if err != nil {
		r.CloseIfBodyIsEndless()
	}
	return err
}
