package main

import (
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/client"
	"github.com/sandq/sandq/internal/mcpserver"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp", Short: "Offer a sandbox to a model, over the Model Context Protocol", Args: cobra.NoArgs,
		Long: "Serves MCP on stdin and stdout, or with --listen over streamable HTTP. Each connection gets a session,\n" +
			"which is deleted at its end unless you give --key.",
	}
	var flags sessionFlags
	cmd.Flags().SortFlags = false
	listen := cmd.Flags().String("listen", "", "serve HTTP at `HOST:PORT`, to callers who send a sandq token")
	maxOutput := cmd.Flags().Int("max-output", 20_000, "keep `N` bytes of each stream or file in a reply")
	cmd.Flags().StringVarP(&flags.session.Key, "key", "k", "", "keep the session under this `TEXT`, for later connections")
	flags.register(cmd)
	cmd.RunE = withClient(func(cmd *cobra.Command, _ []string, c *client.Client, out *console) error {
		session, err := flags.request(cmd)
		if err != nil {
			return err
		}
		if *maxOutput < 100 {
			return usageError(cmd, "--max-output must be at least 100")
		}
		// With SIGPIPE caught, a caller that vanishes still gets its session deleted.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer stop()
		server := mcpserver.New(mcpserver.Config{
			Client: c, Session: session, MaxOutput: *maxOutput, Log: slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)),
		})
		if *listen == "" {
			return server.ServeStreams(ctx, cmd.InOrStdin(), cmd.OutOrStdout())
		}
		listener, err := net.Listen("tcp", *listen)
		if err != nil {
			return usageError(cmd, "--listen: %v", err)
		}
		out.note("serving MCP at http://%s%s", listener.Addr(), mcpserver.Path)
		return server.ServeListener(ctx, listener)
	})
	return cmd
}
