package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandq/sandq/api"
	"github.com/sandq/sandq/client"
)

func sessionForwardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "forward ID [LOCAL:]PORT", Short: "Serve a session's TCP port on this machine's loopback",
		Long: `Serve a session's TCP port on this machine's loopback, until Ctrl-C.

It prints the local address. LOCAL is PORT unless given; 0 picks a free one.
Every user of this machine can connect to it.`,
		Example: `  sandq session forward "$id" 8080:80`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) != 2 {
				return usageError(cmd, "give the id of a session and a port")
			}
			return nil
		},
	}
	cmd.RunE = withClient(func(cmd *cobra.Command, args []string, c *client.Client, out *console) error {
		local, remote, both := strings.Cut(args[1], ":")
		if !both {
			remote = local
		}
		port, refusal := api.ParsePort(remote)
		if _, err := strconv.ParseUint(local, 10, 16); err != nil || refusal != nil {
			return usageError(cmd, "%s is not [LOCAL:]PORT, with numbers up to 65535", api.Quote(args[1]))
		}
		session, err := c.GetSession(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if session.State.Final() {
			return fmt.Errorf("session %s is %s (%s). Create another", session.ID, session.State, session.Reason)
		}
		listener, err := net.Listen("tcp", "127.0.0.1:"+local)
		if err != nil {
			return fmt.Errorf("%w. Choose another local port, as in 0:%d", err, port)
		}
		interrupt, restoreSignals := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer restoreSignals()
		fmt.Fprintln(out.stdout, listener.Addr())
		return forward(interrupt, listener, out, func(ctx context.Context) (*client.PortConn, error) { return c.DialPort(ctx, session.ID, port) })
	})
	return cmd
}

// forward serves until interrupt ends, or the session does.
func forward(interrupt context.Context, listener net.Listener, out *console, dial func(context.Context) (*client.PortConn, error)) error {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, stop := context.WithCancelCause(interrupt)
	defer stop(nil)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for {
		near, err := listener.Accept()
		switch {
		case interrupt.Err() != nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return err
		}
		connections.Go(func() {
			defer near.Close()
			far, err := dial(ctx)
			switch {
			case err == nil:
				join(ctx, near.(*net.TCPConn), far)
			case hasCode(err, api.CodeSessionEnded), hasCode(err, api.CodeSessionLost):
				stop(err)
			case ctx.Err() == nil:
				out.note("%v", err)
			}
		})
	}
}

// join copies both ways. A break resets near, so that it cannot pass for an end.
func join(ctx context.Context, near *net.TCPConn, far *client.PortConn) {
	defer far.Close()
	abort := func() { _, _, _ = near.SetLinger(0), near.Close(), far.Close() }
	defer context.AfterFunc(ctx, abort)()
	var sending sync.WaitGroup
	sending.Go(func() {
		if _, err := io.Copy(far, near); err != nil || far.CloseWrite() != nil {
			abort()
		}
	})
	if _, err := io.Copy(near, far); err != nil || near.CloseWrite() != nil {
		abort()
	}
	sending.Wait()
}
