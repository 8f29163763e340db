package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandq/sandq/internal/share"
)

const (
	maxHeaderBytes = 64 << 10
	// idleTimeout closes a connection that has no request, or that one side has ended.
	idleTimeout  = 2 * time.Minute
	maxIdleConns = 16
	// loggedRefusals is how many of one cell's refusals reach the worker's log.
	loggedRefusals = 10
)

// Gateway serves the proxies of one worker's cells.
type Gateway struct {
	outside     Outside
	sharedSlots *share.Limiter
}

// NewGateway returns a gateway to a network.
func NewGateway(outside Outside) *Gateway {
	return &Gateway{outside: outside, sharedSlots: share.NewLimiter(MaxWorkerConnections, share.Ratio)}
}

// proxy serves one cell.
type proxy struct {
	guard
	log      *slog.Logger
	refusals atomic.Int64
}

// Serve answers on a cell's listener, which it takes over. Once stop has
// returned, no connection of that cell is left.
func (g *Gateway) Serve(listener net.Listener, tenant string, rules Rules, log *slog.Logger) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	p := &proxy{guard: guard{rules, g.outside}, log: log}
	silent := slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) // a job's malformed requests are not the worker's errors
	transport := &http.Transport{
		// A transport's dial outlives its request, but must not outlive the cell.
		DialContext:        func(_ context.Context, _, target string) (net.Conn, error) { return p.connect(ctx, target) },
		DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes, IdleConnTimeout: idleTimeout,
		MaxIdleConns: maxIdleConns, MaxIdleConnsPerHost: maxIdleConns,
	}
	dials := make(chan struct{}, MaxCellConnections)
	transport.DialContext = limitDials(dials, transport.DialContext)
	forward := &httputil.ReverseProxy{
		Transport: transport, ErrorLog: silent, FlushInterval: -1,
		Rewrite:      func(r *httputil.ProxyRequest) { r.Out.URL.RawQuery = r.In.URL.RawQuery },
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { p.refuse(w, err) },
	}
	server := &http.Server{
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: idleTimeout, IdleTimeout: idleTimeout, ErrorLog: silent,
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodConnect:
				p.tunnel(ctx, w, r.URL.Host)
			case r.URL.Scheme == "http":
				forward.ServeHTTP(w, r)
			default:
				p.refuse(w, refuse(http.StatusBadRequest, "this is the sandbox's proxy, which takes CONNECT, and requests for whole http:// URLs"))
			}
		}),
	}
	limited := &limitedListener{
		Listener: listener, ctx: ctx,
		cell: make(chan struct{}, MaxCellConnections), reserved: make(chan struct{}, ownConnections), shared: g.sharedSlots, tenant: tenant,
		onFull: sync.OnceFunc(func() {
			log.Warn("a connection waits, because its tenant has its whole share of the worker's connections", "limit", MaxWorkerConnections)
		}),
	}
	limited.open.Go(func() { _ = server.Serve(limited) })
	return sync.OnceFunc(func() {
		cancel()
		_ = listener.Close()
		limited.open.Wait()
		transport.CloseIdleConnections()
	})
}

type dialer = func(ctx context.Context, network, target string) (net.Conn, error)

// limitDials keeps a job that gives up on its requests from piling up their dials.
func limitDials(dials chan struct{}, dial dialer) dialer {
	return func(ctx context.Context, network, target string) (net.Conn, error) {
		select {
		case dials <- struct{}{}:
			defer func() { <-dials }()
			return dial(ctx, network, target)
		default:
			return nil, refuse(http.StatusServiceUnavailable, "the sandbox is at its limit of %d connections under way", cap(dials))
		}
	}
}

func (p *proxy) tunnel(ctx context.Context, w http.ResponseWriter, target string) {
	server, err := p.connect(ctx, target)
	if err != nil {
		p.refuse(w, err)
		return
	}
	job, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		_ = server.Close()
		return
	}
	defer job.Close()
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if _, err := io.WriteString(job, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	var outward sync.WaitGroup
	outward.Go(func() {
		relay(server, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), job))
	})
	relay(job, server)
	outward.Wait()
}

// relay copies one direction of a tunnel. It passes on the end of the stream too,
// and leaves the other direction time to finish.
func relay(to net.Conn, from io.Reader) {
	if _, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from}); err != nil { // splicing would take two more descriptors
		_ = to.SetDeadline(time.Now())
		return
	}
	closeWrite(to)
	_ = to.SetReadDeadline(time.Now().Add(idleTimeout))
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// refuse puts the reason in the status line too, which is all that most programs
// show of a CONNECT that failed.
func (p *proxy) refuse(w http.ResponseWriter, cause error) {
	r, own := errors.AsType[*refusal](cause)
	if !own {
		r = refuse(http.StatusBadGateway, "the server broke off, or its answer is not HTTP")
	}
	if r.status == http.StatusForbidden && p.refusals.Add(1) <= loggedRefusals {
		p.log.Info("refused a connection", "reason", cmp.Or(r.logText, r.text))
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%[2]s\n",
		r.status, r.text, len(r.text)+1)
	// To close with a body unread would reset the connection, and lose the answer.
	closeWrite(conn)
	_, _ = io.Copy(io.Discard, conn)
}
