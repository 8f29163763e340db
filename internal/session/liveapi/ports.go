//go:build linux

package liveapi

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/internal/runner"
)

// serveHTTP passes one request to the program at the other end of conn.
func serveHTTP(conn runner.Port, port int, w http.ResponseWriter, r *http.Request) (failure error) {
	// The path is /v1/sessions/ID/ports/PORT/REST.
	parts := strings.SplitN(r.URL.EscapedPath(), "/", 7)
	prefix := strings.Join(parts[:6], "/")
	target := &url.URL{
		Scheme: "http", Host: "localhost:" + strconv.Itoa(port),
		Path: "/" + r.PathValue("path"), RawPath: "/" + parts[6], RawQuery: r.URL.RawQuery,
	}
	_ = http.NewResponseController(w).EnableFullDuplex()
	proxy := &httputil.ReverseProxy{
		FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return netConn{conn}, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 256 << 10,
		},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = target, ""
			dropHeaders(r.Out.Header, privateHeaders)
			r.Out.Header.Set("X-Forwarded-Prefix", prefix)
		},
		ModifyResponse: func(response *http.Response) error {
			confine(response.Header, target, prefix)
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failure = api.NewError(api.CodePortFailed, "port %d of the session gave no HTTP reply: %.200s", port, err.Error())
		},
	}
	proxy.ServeHTTP(finalReply{w}, r)
	return failure
}

// finalReply drops interim replies, whose headers nobody has confined.
type finalReply struct{ http.ResponseWriter }

func (f finalReply) Unwrap() http.ResponseWriter { return f.ResponseWriter }

func (f finalReply) WriteHeader(status int) {
	if status >= http.StatusOK {
		f.ResponseWriter.WriteHeader(status)
	}
}

// netConn is a port for http.Transport, which needs no addresses or deadlines.
type netConn struct{ runner.Port }

func (netConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (netConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (netConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (netConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (netConn) SetWriteDeadline(time.Time) error { return errors.ErrUnsupported }
