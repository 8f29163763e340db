// Package mcpserver offers a session's commands, Python and files as tools of
// the Model Context Protocol. It is a client of the HTTP API like any other.
package mcpserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/version"
)

// maxMessageBytes is the largest message from a caller.
const maxMessageBytes = 32 << 20

const instructions = "These tools share one sandbox, in which files, background processes and Python variables last from call to call. " +
	"Relative paths start at its working folder."

// Config is a server's settings.
type Config struct {
	Client *client.Client
	// Session describes each connection's sandbox. With a key it outlives the connection.
	Session api.SessionRequest
	// MaxOutput is how many bytes of each stream or file a reply keeps.
	MaxOutput int
	Log       *slog.Logger
}

// Server gives each connection a sandbox.
type Server struct {
	cfg Config
	mcp *mcp.Server
	// serving ends all calls with it, which the SDK would else wait for.
	serving context.Context

	mu         sync.Mutex
	workspaces map[*mcp.ServerSession]*workspace
	closers    sync.WaitGroup
}

// New returns a server that has not contacted the dispatcher yet.
func New(cfg Config) *Server {
	s := &Server{cfg: cfg, workspaces: map[*mcp.ServerSession]*workspace{}}
	s.mcp = mcp.NewServer(&mcp.Implementation{Name: "sandq", Version: version.String()}, &mcp.ServerOptions{Instructions: instructions})
	s.mcp.AddReceivingMiddleware(fitReplies)
	s.addRunTools()
	s.addFileTools()
	return s
}

// ServeStreams serves one connection, until it or ctx ends and its sandbox has been let go.
func (s *Server) ServeStreams(ctx context.Context, in io.Reader, out io.Writer) error {
	s.serving = ctx
	defer s.close()
	err := s.mcp.Run(ctx, &mcp.IOTransport{Reader: io.NopCloser(in), Writer: unclosed{out}, MaxLineLength: maxMessageBytes})
	if ctx.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

func (s *Server) close() {
	for connection := range s.mcp.Sessions() {
		_ = connection.Close()
	}
	s.closers.Wait()
}

func (s *Server) workspace(request *mcp.CallToolRequest) *workspace {
	s.mu.Lock()
	defer s.mu.Unlock()
	connection := request.Session
	if w := s.workspaces[connection]; w != nil {
		return w
	}
	w := newWorkspace(s.cfg)
	if request.Extra != nil && request.Extra.TokenInfo != nil {
		w.client = request.Extra.TokenInfo.Extra[callersClient].(*client.Client)
	}
	s.workspaces[connection] = w
	s.closers.Go(func() {
		_ = connection.Wait()
		s.mu.Lock()
		delete(s.workspaces, connection)
		others := slices.Collect(maps.Values(s.workspaces))
		s.mu.Unlock()
		if id := w.session(); id != "" && slices.ContainsFunc(others, func(other *workspace) bool { return other.session() == id }) {
			return
		}
		if err := w.close(); err != nil {
			s.cfg.Log.Warn("a sandbox stays until its lifetime ends", "error", err)
		}
	})
	return w
}

// reply is what a tool says. failed marks a program that did not succeed.
type reply struct {
	content []mcp.Content
	failed  bool
}

func text(format string, args ...any) reply {
	return reply{content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf(format, args...)}}}
}

// addTool adds a tool that works in its connection's sandbox.
func addTool[Input any](s *Server, tool *mcp.Tool, use func(context.Context, sandbox, Input) (reply, error)) {
	mcp.AddTool(s.mcp, tool, func(ctx context.Context, request *mcp.CallToolRequest, input Input) (*mcp.CallToolResult, any, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.serving, cancel)()
		w := s.workspace(request)
		box, err := w.open(ctx)
		var r reply
		if err == nil {
			r, err = use(ctx, box, input)
		}
		if err != nil {
			r = text("%s", w.explain(box, err))
			r.failed = true
		}
		if ctx.Err() == nil { // nobody reads the reply to a call that was given up
			r.content = append(w.notices.take(), r.content...)
		}
		return &mcp.CallToolResult{Content: r.content, IsError: r.failed}, nil, nil
	})
}
