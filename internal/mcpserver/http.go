package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/api"
)

// Path is where streamable HTTP is served.
const Path = "/mcp"

const (
	// idleConnection is how long a caller may be silent before its sandbox is let go.
	idleConnection = time.Hour
	// idleTCP outlasts the 600 s for which Google's load balancers keep a connection.
	idleTCP       = 11 * time.Minute
	callersClient = "client"
)

// ServeListener serves streamable HTTP until ctx ends. Each caller acts with its
// own sandq token, so the server lends nobody its own rights.
func (s *Server) ServeListener(ctx context.Context, listener net.Listener) error {
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.mcp },
		&mcp.StreamableHTTPOptions{SessionTimeout: idleConnection, MaxRequestBodyBytes: maxMessageBytes, DisableLocalhostProtection: true})
	mux := http.NewServeMux()
	mux.Handle(Path, refuseRebinding(http.NewCrossOriginProtection().Handler(auth.RequireBearerToken(s.verify, nil)(handler))))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: idleTCP}
	s.serving = ctx
	defer s.close()
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// refuseRebinding keeps out a web page whose name has been pointed at this server. The
// browser takes the two for one origin, so the check of cross-origin requests passes.
// Such a page has an origin in plain HTTP, which is all that this server speaks, under a
// name that DNS resolves. The SDK's own check refuses by Host, and so refuses a proxy too.
func refuseRebinding(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if origin := r.Header.Get("Origin"); origin != "" && mayBeRebound(origin) {
			http.Error(w, "a web page may call this server only over HTTPS, or as localhost or an IP address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func mayBeRebound(origin string) bool {
	page, err := url.Parse(origin)
	return err != nil || page.Scheme != "https" && page.Hostname() != "localhost" && net.ParseIP(page.Hostname()) == nil
}

// verify asks the dispatcher on each request. The SDK ties a connection to its first UserID.
func (s *Server) verify(ctx context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
	caller := s.cfg.Client.WithToken(token)
	if _, err := caller.Me(ctx); err != nil {
		if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == api.CodeUnauthenticated {
			return nil, fmt.Errorf("%w: send a sandq token", auth.ErrInvalidToken)
		}
		return nil, err
	}
	return &auth.TokenInfo{
		UserID: api.Digest([]byte(token)), Expiration: time.Now().Add(time.Minute), Extra: map[string]any{callersClient: caller},
	}, nil
}
